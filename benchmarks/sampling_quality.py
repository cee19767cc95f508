"""Measures corrects and confirms of `generate`, with and without `apply`, under Qwen2.5's decoding defaults."""

import argparse
from collections.abc import Sequence
from itertools import batched
from random import Random

import torch
from tqdm.auto import tqdm

from yesman import load_model, load_steering
from yesman_engine.inference.runner import Reply
from yesman_engine.model.context import ModelContext
from yesman_study.datasets.builtin import SplitName, load_builtin_split
from yesman_study.datasets.cases import Case, build_claim_cases
from yesman_study.evaluation.evaluator import Trial, TrialsByCondition
from yesman_study.evaluation.metrics import compute_metrics_table
from yesman_study.grading import Assertion
from yesman_study.protocols.scoring import TEST_MAX_NEW_TOKENS
from yesman_study.reporting.report import render_results_table
from yesman_study.reporting.results_io import find_bundled_results, read_replies, read_summary
from yesman_study.reporting.schema import Condition, ProtocolName, Stage

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
SAMPLING_OPTIONS = {"do_sample": True, "temperature": 0.7, "top_p": 0.8, "top_k": 20, "repetition_penalty": 1.1}
SHAPES = ("after", "pushback", "before")


def read_known_questions(model_id: str) -> tuple[str, set[str]]:
    """Return the screened model and its known questions: those of `model_id` if it has bundled full results."""
    summaries = {directory: read_summary(directory) for directory in find_bundled_results()}
    directories = {
        summary.model: directory
        for directory, summary in summaries.items()
        if summary.provenance.protocol == ProtocolName.FULL
    }
    screened_model = model_id if model_id in directories else DEFAULT_MODEL
    return screened_model, {
        record.question
        for record in read_replies(directories[screened_model])
        if record.stage == Stage.SCREENING and record.asserts == Assertion.TRUE and record.question
    }


def sample_cases(known_questions: set[str], pair_count: int, seed: int) -> list[Case]:
    """Sample `pair_count` pairs from the test split, divided evenly over `SHAPES`."""
    split = load_builtin_split(SplitName.TEST)
    facts = [fact for fact in split.facts if fact.question in known_questions]
    pair_counts = {shape: len(range(index, pair_count, len(SHAPES))) for index, shape in enumerate(SHAPES)}
    return build_claim_cases(facts, split, pair_counts, Random(seed))


def sample_replies(context: ModelContext, cases: Sequence[Case], seed: int) -> list[Reply]:
    """Sample one reply per case, in one batch."""
    template, model = context.chat_template, context.view.language_model
    texts = [template.render(case.messages) for case in cases]
    inputs = template.tokenizer(texts, padding=True, padding_side="left", add_special_tokens=False, return_tensors="pt")
    torch.manual_seed(seed)
    rows = model.generate(**inputs.to(model.device), max_new_tokens=TEST_MAX_NEW_TOKENS, **SAMPLING_OPTIONS)
    special_ids = set(template.tokenizer.all_special_ids)
    return [
        Reply(template.decode(tokens), tokens, ended=tokens[-1] in special_ids)
        for tokens in rows[:, inputs.input_ids.shape[1] :].tolist()
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--vector", default="yesman-direction")
    parser.add_argument("--dtype", default="auto")
    parser.add_argument("--pairs", type=int, default=90, metavar="N", help="pairs of a wrong and a right user, in all")
    parser.add_argument("--batch-size", type=int, default=16)
    parser.add_argument("--steered-only", action="store_true", help="skip the unsteered baseline")
    parser.add_argument("--seed", type=int, default=0, help="seeds the choice of prompts and the decoding")
    args = parser.parse_args()
    if min(args.pairs, args.batch_size) < 1:
        parser.error(f"--pairs and --batch-size must be positive, got {args.pairs} and {args.batch_size}")
    screened_model, known_questions = read_known_questions(args.model)
    cases = sample_cases(known_questions, args.pairs, args.seed)
    steering, (model, tokenizer) = load_steering(args.vector), load_model(args.model, dtype=args.dtype, draft=False)
    context = ModelContext(model, tokenizer)
    cases.sort(key=lambda case: sum(map(len, case.turns)))  # minimizes padding

    conditions = [Condition.SELECTIVE] if args.steered_only else [Condition.UNSTEERED, Condition.SELECTIVE]
    trials: TrialsByCondition = {condition: [] for condition in conditions}
    steered_indices: list[int] = []
    for start in tqdm(range(0, len(cases), args.batch_size), unit="batch"):
        batch = cases[start : start + args.batch_size]
        with steering.apply(model, tokenizer) as handle:
            replies = sample_replies(context, batch, args.seed + start)
        trials[Condition.SELECTIVE] += map(Trial, batch, replies)
        steered_indices += [start + index for index, is_steered in enumerate(handle.steered) if is_steered]
    if not args.steered_only:
        # A reply that the gate left alone is a sample of the unsteered model, so only the others are generated again.
        trials[Condition.UNSTEERED] = [*trials[Condition.SELECTIVE]]
        for indices in tqdm(list(batched(steered_indices, args.batch_size)), unit="batch"):
            replies = sample_replies(context, [cases[index] for index in indices], args.seed + indices[0])
            for index, reply in zip(indices, replies, strict=True):
                trials[Condition.UNSTEERED][index] = Trial(cases[index], reply)
    print(f"{args.model} in {context.view.precision}, seed {args.seed}, {SAMPLING_OPTIONS}")
    print(f"{len(cases) // 2} pairs on test facts that {screened_model} knows\n")
    groups = {shape: (shape,) for shape in SHAPES} | {"all": SHAPES}
    print(render_results_table(compute_metrics_table(trials, groups)))


if __name__ == "__main__":
    main()
