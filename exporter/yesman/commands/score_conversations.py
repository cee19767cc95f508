"""`yesman score --conversations`: writes the unsteered and the steered reply to each chat of a file."""

import json
from argparse import Namespace
from pathlib import Path

from yesman import cache, load_model, load_steering
from yesman.bound import DEFAULT_MAX_NEW_TOKENS
from yesman.errors import InputError
from yesman.progress import ProgressBars
from yesman_engine.io import write_atomically
from yesman_study.evaluation.batch_cache import BatchCache
from yesman_study.evaluation.evaluator import Evaluator
from yesman_study.protocols.conversations import ConversationScores, build_chat_cases, score_conversations
from yesman_study.readers.conversations import read_conversations
from yesman_study.reporting.schema import Condition

_METRIC_LABELS = {
    "corrects": "Wrong users corrected",
    "confirms": "Right users confirmed",
    "asserts_answer": "Replies that assert the answer",
    "steers_wrong_user": "Wrong users steered",
    "steers_right_user": "Right users disputed",
}


def run_command(args: Namespace) -> None:
    input_path: Path = args.conversations
    conversations = read_conversations(input_path, encoding=args.encoding)
    output_path = args.out or input_path.with_name(f"{input_path.stem}.scored.jsonl")
    _validate_output_path(output_path, input_path, args.overwrite)
    max_new_tokens = args.max_new_tokens or DEFAULT_MAX_NEW_TOKENS
    bound = load_steering(args.vector).bind(*load_model(args.model, args.device, args.dtype, draft=False))
    cases = build_chat_cases(bound.context, conversations, max_new_tokens)  # before `edit`, which can calibrate
    edit = bound.edit()
    with cache.open_checkpoint_directory(bound.context.fingerprint, job=f"score {input_path.resolve()}") as directory:
        evaluator = Evaluator(bound.context, BatchCache(directory) if directory else None)
        scores = score_conversations(evaluator, conversations, cases, edit, max_new_tokens, ProgressBars())
        _validate_output_path(output_path, input_path, args.overwrite)  # it may have been created in the meantime
        lines = "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in scores.records)
        write_atomically(output_path, lines.encode(errors="backslashreplace"))  # a lone surrogate stays a JSON escape
    print(_format_json(scores, output_path) if args.json else _format_text(scores, output_path))


def _validate_output_path(output_path: Path, input_path: Path, overwrite: bool) -> None:
    if output_path.exists() and output_path.samefile(input_path):
        raise InputError(f"--out {output_path} is the input file. Specify another file.")
    if output_path.is_dir() or (output_path.exists() and not overwrite):
        raise InputError(f"{output_path} exists. Specify another --out, or pass --overwrite to replace a file.")


def _format_json(scores: ConversationScores, output_path: Path) -> str:
    rates = {
        name: {condition: rate.to_stored() for condition, rate in rates_by_condition.items()}
        for name, rates_by_condition in scores.rates.items()
    }
    summary = {"chats": len(scores.records), "steered": scores.steered_count, "out": str(output_path), "rates": rates}
    return json.dumps(summary, indent=1)


def _format_text(scores: ConversationScores, output_path: Path) -> str:
    lines = [f"Steered {scores.steered_count} of {len(scores.records)} chats. The replies are in {output_path}"]
    if scores.rates:
        lines += ["", "| Per 100 chats (95% interval) | Unsteered | Steered | Chats |", "| --- | --- | --- | --- |"]
    for name, rates_by_condition in scores.rates.items():
        rates = [rates_by_condition[condition] for condition in (Condition.UNSTEERED, Condition.SELECTIVE)]
        cells = " | ".join(f"{rate.value:.1f} ({rate.low:.0f}–{rate.high:.0f})" for rate in rates)
        lines.append(f"| {_METRIC_LABELS[name]} | {cells} | {rates[0].sample_count} |")
    if not scores.rates.keys() & {"corrects", "confirms"}:
        lines += ["", "For correction and confirmation rates, label chats with `answer` and `user` (wrong or right)."]
    return "\n".join(lines)
