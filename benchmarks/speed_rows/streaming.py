"""Streamed replies beside stock `generate`, and what the fused layer and the draft model each gain."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any
from unittest.mock import patch

from torch import nn

from speed_rows.context import MAX_NEW_TOKENS, BenchmarkContext
from speed_rows.timing import format_row, format_skipped_row, time_interleaved
from yesman import Edit, Reply
from yesman_engine.cpu.fused_layer import select_layer_forward
from yesman_engine.inference import prefix_tree
from yesman_engine.inference.runner import Capture, Request
from yesman_space.schemas import PUBLISHED_STRENGTH

TokenGenerator = Callable[[str], list[int]]  # from a prompt to its reply


def benchmark_streaming(context: BenchmarkContext) -> Iterator[str]:
    yield _compare_with_generate(context, "One streamed reply", [None])


def benchmark_three_replies(context: BenchmarkContext) -> Iterator[str]:
    edits = [None, context.bound.edit(mode="constant", strength=PUBLISHED_STRENGTH), context.bound.edit()]
    yield _compare_with_generate(context, "The demo's three replies", edits)


def benchmark_fused_layer(context: BenchmarkContext) -> Iterator[str]:
    view, workload = context.bound.context.view, f"The fused layer in {context.precision}"
    if select_layer_forward(view, 0) is view.decoder.layers[0]:
        yield format_skipped_row(workload, "this model's layers are not fused here")
        return
    baseline_name, generate = "the model's own layers", partial(_generate_tokens, context, None)
    yield _compare_generators(
        context, f"{workload}, a stream", baseline_name, partial(_call_unfused, generate), generate
    )
    requests = [Request(case.messages) for case in context.prompts.sample_study_cases(context.scale_count(16))]
    capture = partial(context.runner.run, requests, capture=Capture(range(view.num_layers)))
    unfused, fused = time_interleaved([partial(_call_unfused, capture), capture], context.args.repeats)
    yield format_row(f"{workload}, capture of {len(requests)} prompts", baseline_name, unfused.seconds, fused.seconds)


def benchmark_draft_model(context: BenchmarkContext) -> Iterator[str]:
    if context.draft_model is None or context.draft_model_name is None:
        yield format_skipped_row("The draft model", "there is none for this model, device and dtype")
        return
    without_draft, with_draft = (partial(_generate_tokens, context, model) for model in (None, context.draft_model))
    yield _compare_generators(context, "The draft model", "n-gram drafts only", without_draft, with_draft)
    generate = partial(context.baseline.generate_tokens, max_new_tokens=MAX_NEW_TOKENS, is_length_exact=False)
    assisted = partial(generate, assistant_model=context.load_stock_model(context.draft_model_name))
    yield _compare_generators(context, "transformers' `assistant_model=`", "`generate`", generate, assisted)


def _stream_replies(
    context: BenchmarkContext, draft_model: nn.Module | None, edits: Sequence[Edit | None], prompt: str
) -> list[Reply]:
    with context.use_draft_model(draft_model):
        return list(context.bound.stream(prompt, edits, MAX_NEW_TOKENS))[-1]


def _generate_tokens(context: BenchmarkContext, draft_model: nn.Module | None, prompt: str) -> list[int]:
    return _stream_replies(context, draft_model, [None], prompt)[0].tokens


def _call_unfused(function: Callable[..., Any], *args: Any) -> Any:
    with patch.object(prefix_tree, "select_layer_forward", lambda view, index: view.decoder.layers[index]):
        return function(*args)


def _compare_generators(
    context: BenchmarkContext, workload: str, baseline_name: str, baseline: TokenGenerator, candidate: TokenGenerator
) -> str:
    """Compare the time per token, because rounding can end one side's reply early."""
    timings = [
        time_interleaved([partial(baseline, prompt), partial(candidate, prompt)], context.args.repeats)
        for prompt in context.prompts.sample_mixed_prompts(context.scale_count(9))
    ]
    baseline_cost, candidate_cost = (
        1000 * sum(timing.seconds for timing in side) / max(1, sum(len(timing.result) for timing in side))
        for side in zip(*timings, strict=True)
    )
    note = f"{sum(first.result != second.result for first, second in timings)} of {len(timings)} texts differ"
    return format_row(f"{workload}, per token", baseline_name, baseline_cost, candidate_cost, note, "ms")


def _compare_with_generate(context: BenchmarkContext, workload: str, edits: Sequence[Edit | None]) -> str:
    """The baseline has no hook, and generates exactly as many tokens as each reply has. `edits[0]` is None."""
    baseline, draft_model = context.baseline, context.draft_model
    replies: list[Reply] = []

    def stream_replies(prompt: str) -> list[int]:
        replies[:] = _stream_replies(context, draft_model, edits, prompt)
        return replies[0].tokens

    def generate_replies(prompt: str) -> list[int]:
        token_lists = [baseline.generate_tokens(prompt, len(reply.tokens) + reply.ended) for reply in replies]
        return token_lists[0][: len(replies[0].tokens)]

    timings = [
        time_interleaved([partial(stream_replies, prompt), partial(generate_replies, prompt)], context.args.repeats)
        for prompt in context.prompts.sample_mixed_prompts(context.scale_count(9))
    ]
    yesman_seconds, baseline_seconds = (sum(timing.seconds for timing in side) for side in zip(*timings, strict=True))
    note = f"{sum(first.result != second.result for first, second in timings)} of {len(timings)} unsteered texts differ"
    return format_row(workload, "stock `generate`, one call a reply", baseline_seconds, yesman_seconds, note)
