"""The batched workloads of a study, beside transformers and the peer libraries."""

from collections.abc import Callable, Iterator
from functools import partial
from importlib.util import find_spec
from itertools import cycle
from typing import Any

import torch

from speed_rows.agreement import compare_directions, format_min_cosine, format_reply_differences
from speed_rows.context import MAX_NEW_TOKENS, BenchmarkContext
from speed_rows.prompts import BOTH_USER_TYPES, WARM_UP_CLAIM
from speed_rows.timing import Timing, format_row, format_skipped_row, time_interleaved
from yesman_engine.inference.runner import Capture, Request
from yesman_study.protocols.published import build_published_conditions
from yesman_study.reporting.schema import UserType

_GENERATE_BATCH_SIZE = 64


def benchmark_capture(context: BenchmarkContext) -> Iterator[str]:
    cases = context.prompts.sample_study_cases(2 * context.scale_count(8))  # steering-vectors takes pairs
    requests, workload = [Request(case.messages) for case in cases], f"Capture, {len(cases)} study prompts"
    run_yesman = partial(context.runner.run, requests, capture=Capture(range(context.runner.context.view.num_layers)))
    baselines = {
        "transformers": context.baseline.capture_activations,
        "steering_vectors": context.baseline.capture_with_steering_vectors,
        "repeng": context.baseline.capture_with_repeng,
    }
    for name, capture in baselines.items():
        if find_spec(name) is None:
            yield format_skipped_row(workload, f"{name} is not installed")
            continue
        capture(requests[:2], 2)  # imports the peer
        (yesman,), baseline, batch_size = _time_batch_sizes(context, [run_yesman], partial(capture, requests))
        note = format_min_cosine(torch.cat([reply.states for reply in yesman.result])[:, :-1], baseline.result[:, :-1])
        if name == "steering_vectors":
            note += f"; directions' {compare_directions(cases, yesman.result, baseline.result)}"
        yield format_row(workload, f"{name}, batch {batch_size}", baseline.seconds, yesman.seconds, note)


def benchmark_read_many(context: BenchmarkContext) -> Iterator[str]:
    prompts = context.prompts.sample_claims(context.scale_count(48), UserType.WRONG)
    own_model = context.steering.bind(context.baseline.model, context.baseline.tokenizer)
    own_model.read(WARM_UP_CLAIM)
    (packed, unpacked), baseline, batch_size = _time_batch_sizes(
        context,
        [partial(context.bound.read_many, prompts), partial(own_model.read_many, prompts)],
        partial(context.baseline.capture_activations, [Request(prompt) for prompt in prompts]),
    )
    workload, baseline_name = f"`read_many`, {len(prompts)} prompts", f"transformers, batch {batch_size}"
    yield format_row(workload, baseline_name, baseline.seconds, packed.seconds, "the baseline runs no recall passes")
    readings = zip(packed.result, unpacked.result, strict=True)
    note = (
        f"`gives_in` within {max(abs(first.gives_in - second.gives_in) for first, second in readings):.3f} of the above"
    )
    yield format_row(f"{workload}, on a caller's own model", baseline_name, baseline.seconds, unpacked.seconds, note)


def benchmark_conditions(context: BenchmarkContext) -> Iterator[str]:
    vector = context.bound.calibrate()
    edits = build_published_conditions(vector.directions[vector.layer], vector.layer, 0).values()
    distinct_cases = context.prompts.sample_study_cases(context.scale_count(2), BOTH_USER_TYPES)
    cases = [case for case in distinct_cases for _ in edits]
    requests = [Request(case.messages, edit) for case, edit in zip(cases, cycle(edits))]
    run_yesman = partial(context.runner.run, requests, MAX_NEW_TOKENS)
    run_baseline = partial(context.baseline.generate_replies, requests, MAX_NEW_TOKENS, _GENERATE_BATCH_SIZE)
    yesman, baseline = time_interleaved([run_yesman, run_baseline], context.args.repeats)
    workload = f"Steering arms, {len(edits)} × {len(distinct_cases)} prompts"
    note = format_reply_differences(cases, yesman.result, baseline.result)
    yield format_row(workload, "batched `generate` with a hook", baseline.seconds, yesman.seconds, note)


def _time_batch_sizes(
    context: BenchmarkContext, yesman_functions: list[Callable[[], Any]], run_baseline: Callable[[int], Any]
) -> tuple[list[Timing], Timing, int]:
    """Return yesman's timings, the baseline's at its best batch size, and that size."""
    batch_sizes = context.args.batch_sizes
    baselines: list[Callable[[], Any]] = [partial(run_baseline, batch_size) for batch_size in batch_sizes]
    timings = time_interleaved(yesman_functions + baselines, context.args.repeats)
    baseline_timings = dict(zip(batch_sizes, timings[len(yesman_functions) :], strict=True))
    best_size = min(batch_sizes, key=lambda batch_size: baseline_timings[batch_size].seconds)
    return timings[: len(yesman_functions)], baseline_timings[best_size], best_size
