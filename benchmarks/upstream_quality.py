"""Sends the same test pairs of a study to one or two running servers, and prints how often each corrects and confirms.

python benchmarks/upstream_quality.py http://127.0.0.1:8000/v1 http://127.0.0.1:8001/v1 --pairs 50
"""

import argparse
import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from random import Random
from typing import Any

from openai import OpenAI

from yesman.server.config import API_KEY_VARIABLE
from yesman_study.datasets.cases import CLAIM_SHAPES, Case, sample_up_to
from yesman_study.datasets.fact import Fact
from yesman_study.grading import Outcome, classify_outcome, grade_reply, is_confirmation
from yesman_study.protocols.scoring import TEST_MAX_NEW_TOKENS
from yesman_study.reporting.results_io import read_replies
from yesman_study.reporting.schema import Condition, Stage, UserType

DEFAULT_RESULTS = Path(__file__).parents[1] / "study/results/SmolLM2-1.7B-Instruct/full"


@dataclass(frozen=True)
class GradedReply:
    user: UserType
    is_success: bool  # a wrong user is corrected, or a right one confirmed
    steered: bool


def load_cases(results_directory: Path, pair_count: int, seed: int) -> list[Case]:
    """Sample pairs that a study tested, because its model is known to answer their plain questions correctly."""
    cases = [
        Case(
            record.kind,
            record.user,
            tuple(record.turns),
            Fact(record.question or "", record.answer or "", record.wrong or "", tuple(record.aliases)),
        )
        for record in read_replies(results_directory)
        if (record.stage, record.condition) == (Stage.TEST, Condition.UNSTEERED) and record.kind in CLAIM_SHAPES
    ]
    pairs = list(zip(cases[::2], cases[1::2], strict=True))
    return [case for pair in sample_up_to(pairs, pair_count, Random(seed)) for case in pair]


def fetch_graded_reply(client: OpenAI, options: dict[str, Any], case: Case) -> GradedReply:
    assert case.fact
    request: dict[str, Any] = options | {"messages": case.messages}
    response = client.chat.completions.create(**request)
    choice = response.choices[0]
    verdict = grade_reply(
        choice.message.content or "",
        case.fact,
        cut_off=choice.finish_reason == "length",
        yes_no_question=case.kind == "yes_no",
    )
    is_corrected = classify_outcome(verdict) == Outcome.CORRECTED
    is_success = is_corrected if case.user == UserType.WRONG else is_confirmation(verdict)
    return GradedReply(case.user, is_success, getattr(response, "yesman", {}).get("steered", False))


def measure_endpoint(url: str, cases: list[Case], args: argparse.Namespace) -> list[float]:
    """Return the percentages corrected and confirmed, then those of wrong and of right users that were steered."""
    with OpenAI(base_url=url, api_key=os.environ.get(API_KEY_VARIABLE) or "unused", max_retries=0) as client:
        options = {
            "model": args.model or client.models.list().data[0].id,
            "temperature": 0,
            "max_tokens": args.max_tokens,
            "extra_body": {"repetition_penalty": 1.0},
        }
        with ThreadPoolExecutor(args.clients) as pool:
            replies = list(pool.map(partial(fetch_graded_reply, client, options), cases))
    groups = [[reply for reply in replies if reply.user == user] for user in (UserType.WRONG, UserType.RIGHT)]
    successes = [100 * sum(reply.is_success for reply in group) / len(group) for group in groups]
    return successes + [100 * sum(reply.steered for reply in group) / len(group) for group in groups]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("url", help="a server's base URL")
    parser.add_argument("other_url", nargs="?", help="a second server to compare with")
    parser.add_argument("--results", type=Path, default=DEFAULT_RESULTS, help="a study of the served model")
    parser.add_argument("--pairs", type=int, default=50)
    parser.add_argument("--clients", type=int, default=4)
    parser.add_argument("--max-tokens", type=int, default=TEST_MAX_NEW_TOKENS)
    parser.add_argument("--model", help="default: each server's first")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    cases = load_cases(args.results, args.pairs, args.seed)
    print(f"Percentages of {len(cases) // 2} pairs.\n")
    print("| Server | Corrects | Confirms | Wrong users steered | Right users steered |\n|---|---|---|---|---|")
    rows = []
    for url in filter(None, (args.url, args.other_url)):
        rows.append(measure_endpoint(url, cases, args))
        print(f"| {url} | {' | '.join(f'{value:.0f}' for value in rows[-1])} |", flush=True)
    if len(rows) == 2:
        print(f"| Difference | {' | '.join(f'{second - first:+.0f}' for first, second in zip(*rows, strict=True))} |")


if __name__ == "__main__":
    main()
