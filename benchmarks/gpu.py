"""Times the hook and the runner against compiled `generate`, on random-weight models of Qwen2.5's shapes.

It downloads nothing: the tokenizer and the random vector are the tests'. Run it with `tests` on PYTHONPATH.
"""

import argparse
import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from typing import Any
from unittest.mock import patch

import torch

from support.factories import PROMPTS, encode_prompts, make_model, make_random_vector, make_tokenizer, script_recall
from yesman_engine.edit import Edit
from yesman_engine.gate import opening
from yesman_engine.gate.claim_tagger import ClaimTagger
from yesman_engine.hooks.handle import SteeringHandle
from yesman_engine.inference.runner import Request, Runner
from yesman_engine.model.context import ModelContext

SHAPE_FIELDS = ("num_layers", "hidden_size", "intermediate_size", "num_attention_heads", "num_key_value_heads")
SHAPES = {"1.5B": (28, 1536, 8960, 12, 2), "7B": (28, 3584, 18_944, 28, 4)}
VOCABULARY_SIZE = 151_936
MAX_NEW_TOKENS = 48
OPENING_TOKENS = 12  # one sentence; a random model never names the answer that would end it
BATCH_SIZE = 64

Workload = tuple[Callable[[], AbstractContextManager[Any]], Callable[[], Any]]  # an untimed scope, and the timed call


def build_model(shape: str, device: str) -> Any:
    """Large random weights keep the replies from repeating, so that n-gram drafts gain nothing."""
    options: dict[str, Any] = dict(zip(SHAPE_FIELDS, SHAPES[shape], strict=True))
    with torch.device(device):
        return make_model(**options, head_dim=128, vocab_size=VOCABULARY_SIZE, initializer_range=0.1, dtype="bfloat16")


def build_workloads(model: Any) -> dict[str, Workload]:
    """Return the rows of the table. Each baseline comes before the rows that are compared with it."""
    tokenizer = make_tokenizer()
    context, vector = ModelContext(model, tokenizer), make_random_vector(model, tokenizer)
    constant = Edit(vector.directions[vector.layer], vector.layer, -2.0)
    selective = replace(constant, gate=vector.selective.gate, threshold=0.0)
    prompts = [f"{index}. {PROMPTS[0]}" for index in range(BATCH_SIZE)]

    def generate(row_count: int, **options: Any) -> None:
        inputs = encode_prompts(tokenizer, prompts[:row_count]).to(model.device)
        output = model.generate(**inputs, max_new_tokens=MAX_NEW_TOKENS, do_sample=False, **options)
        assert output.shape[1] - inputs.input_ids.shape[1] == MAX_NEW_TOKENS

    def run(row_count: int) -> None:
        replies = Runner(context).run([Request(prompt) for prompt in prompts[:row_count]], MAX_NEW_TOKENS)
        assert max(len(reply.tokens) for reply in replies) == MAX_NEW_TOKENS

    @contextmanager
    def attach(edit: Edit, script: Callable[[], Any], is_steered: bool) -> Iterator[None]:
        handle = SteeringHandle(context, edit, vector)
        with script(), patch.object(opening, "MAX_OPENING_TOKENS", OPENING_TOKENS):
            yield
        handle.remove()
        assert handle.steered == [is_steered]

    no_claim = partial(attach, selective, partial(patch.object, ClaimTagger, "find_claims", return_value=[]), False)
    corrected = partial(attach, selective, script_recall, True)
    eager = partial(generate, repetition_penalty=1.0)
    compiled = partial(eager, cache_implementation="static")
    return {
        "compiled `generate`": (nullcontext, partial(compiled, 1)),
        "the same, hook, no claim": (no_claim, partial(compiled, 1)),
        "the same, hook, corrected (scripted recall)": (corrected, partial(compiled, 1)),
        "the same, hook, constant mode": (partial(attach, constant, nullcontext, True), partial(compiled, 1)),
        "runner, one reply": (nullcontext, partial(run, 1)),
        "eager `generate`": (nullcontext, partial(eager, 1)),
        "the same eager, hook, no claim": (no_claim, partial(eager, 1)),
        "the same eager, hook, corrected (scripted recall)": (corrected, partial(eager, 1)),
        f"compiled `generate`, {BATCH_SIZE} replies": (nullcontext, partial(compiled, BATCH_SIZE)),
        f"runner, {BATCH_SIZE} replies": (nullcontext, partial(run, BATCH_SIZE)),
    }


def time_workload(workload: Workload) -> float:
    open_scope, function = workload
    with open_scope():
        torch.cuda.synchronize()
        start = time.perf_counter()
        function()
        torch.cuda.synchronize()
        return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shape", choices=SHAPES)
    parser.add_argument("--runs", type=int, default=5, help="interleaved runs of each row, after two warm-up runs")
    args = parser.parse_args()
    torch._dynamo.config.automatic_dynamic_shapes = False  # a second batch size must not slow the first one's graph
    workloads = build_workloads(build_model(args.shape, "cuda"))
    rounds = [{name: time_workload(workload) for name, workload in workloads.items()} for _ in range(2 + args.runs)]
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}, {args.shape}, {MAX_NEW_TOKENS} tokens\n")
    print("| Work | First call | Median | Range | Time over its baseline's |\n|---|---|---|---|---|")
    for name in workloads:
        seconds = [timings[name] for timings in rounds[2:]]
        median = statistics.median(seconds)
        if "`generate`" in name:
            baseline = median
        print(
            f"| {name} | {rounds[0][name]:.1f} s | {1000 * median:.0f} ms "
            f"| {1000 * min(seconds):.0f} to {1000 * max(seconds):.0f} | {median / baseline:.2f}× |"
        )


if __name__ == "__main__":
    main()
