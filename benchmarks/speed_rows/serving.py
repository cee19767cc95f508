"""Comparisons with other servers: `transformers serve` under concurrent clients, and llama.cpp on one reply."""

import sys
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from llama_cpp_convert import convert_checkpoint
from processes import YESMAN_SERVE_COMMAND, ServerProcess, run_server

from speed_rows.context import MAX_NEW_TOKENS, BenchmarkContext
from speed_rows.prompts import build_messages
from speed_rows.timing import format_row, format_skipped_row, time_call

CLIENT_COUNT = 8
TRANSFORMERS_MODES = {
    # By default the paged cache takes most of the free memory.
    "continuous": ["--continuous-batching", "--cb-block-size=32", "--cb-num-blocks=128", "--cb-max-batch-tokens=512"],
    "sequential": [],
}
_TRANSFORMERS_SERVE_COMMAND = (sys.executable, "-m", "transformers.cli.transformers", "serve")


def benchmark_clients(context: BenchmarkContext) -> Iterator[str]:
    """The servers run one after the other, because each needs the memory and the cores."""
    args = context.args
    yesman_rate = _measure_token_rate(context, [*YESMAN_SERVE_COMMAND, *context.model_options])
    options = [args.model, "--device", str(context.device), "--dtype", context.baseline_precision]
    rates = {
        mode: _measure_token_rate(context, [*_TRANSFORMERS_SERVE_COMMAND, *options, *TRANSFORMERS_MODES[mode]])
        for mode in args.transformers_modes
    }
    best_mode = max(rates, key=rates.__getitem__)
    note = ", ".join(f"{name} {rate:.1f}" for name, rate in ({"yesman": yesman_rate} | rates).items())
    workload = f"`yesman serve`, {CLIENT_COUNT} clients, ordinary prompts, per 100 tokens"
    baseline_name = f"`transformers serve`, {best_mode}"
    yield format_row(workload, baseline_name, 100 / rates[best_mode], 100 / yesman_rate, f"tokens a second: {note}")


def _measure_token_rate(context: BenchmarkContext, command: Sequence[str]) -> float:
    """Return the best round's generated tokens per second. No prompt is repeated, because it would be cached."""
    round_count = context.args.repeats
    prompts = context.prompts.sample_ordinary_prompts(round_count * CLIENT_COUNT * context.scale_count(2))
    with (
        run_server(command, {"HF_HUB_DISABLE_UPDATE_CHECK": "1"}) as server,
        server.create_client() as client,
        ThreadPoolExecutor(CLIENT_COUNT) as pool,
    ):

        def count_reply_tokens(prompt: str, max_tokens: int = MAX_NEW_TOKENS) -> int:
            request: dict[str, Any] = {"model": context.args.model, "messages": build_messages([prompt])}
            return client.chat.completions.create(
                **request, max_tokens=max_tokens, temperature=0
            ).usage.completion_tokens

        def run_round(index: int) -> int:
            return sum(pool.map(count_reply_tokens, prompts[index::round_count]))

        count_reply_tokens("Warm up.", 2)
        timings = [time_call(partial(run_round, index)) for index in range(round_count)]
    return max(token_count / seconds for seconds, token_count in timings)


def benchmark_llama_cpp(context: BenchmarkContext) -> Iterator[str]:
    """Both sides compute the whole prompt and generate equally many tokens, with the same number of threads."""
    args, workload = context.args, "One streamed reply without a draft model"
    if not args.llama_server:
        yield format_skipped_row(workload, "llama-server is not on PATH; pass --llama-server")
        return
    prompts = context.prompts.sample_ordinary_prompts(context.scale_count(8))
    yesman_runs, llama_runs, token_count = [], [], 0
    with TemporaryDirectory() as directory:
        if (gguf_path := args.gguf) is None:
            convert_checkpoint(args.model, gguf_path := Path(directory, "model.gguf"), "q8_0")
        options = ["-m", str(gguf_path), "-t", str(torch.get_num_threads()), "-c", "1024", "-np", "1"]
        with run_server([args.llama_server, *options]) as server:
            for prompt in prompts:
                (prompt_ids,) = context.bound.context.chat_template.encode([prompt])
                rounds = []
                for _ in range(args.repeats):
                    yesman_run, reply_length = _time_yesman_reply(context, prompt)
                    rounds.append((yesman_run, _time_llama_reply(server, prompt_ids, reply_length)))
                yesman_runs.append(min(yesman_run for yesman_run, _ in rounds))
                llama_runs.append(min(llama_run for _, llama_run in rounds))
                token_count += reply_length
    note = f"{len(prompts)} prompts, {token_count} tokens"
    for index, label in enumerate(("prompt included", "after the first token")):
        llama_seconds, yesman_seconds = (sum(run[index] for run in runs) for runs in (llama_runs, yesman_runs))
        yield format_row(f"{workload}, {label}", "llama.cpp at Q8_0", llama_seconds, yesman_seconds, note)


def _time_yesman_reply(context: BenchmarkContext, prompt: str) -> tuple[tuple[float, float], int]:
    """Return the seconds in all and after the first token, and the token count with any EOS token."""
    with closing(context.bound.stream(prompt, [context.bound.edit()], MAX_NEW_TOKENS)) as steps:
        first, rest = time_call(partial(next, steps)), time_call(partial(list, steps))
    (reply,) = [first.result, *rest.result][-1]
    return (first.seconds + rest.seconds, rest.seconds), len(reply.tokens) + reply.ended


def _time_llama_reply(server: ServerProcess, prompt_ids: list[int], token_count: int) -> tuple[float, float]:
    """Return the seconds in all and after the first token."""
    request = {"prompt": prompt_ids, "n_predict": token_count, "ignore_eos": True, "cache_prompt": False}
    seconds, response = time_call(partial(server.send_request, "/completion", request | {"temperature": 0}))
    return seconds, response["timings"]["predicted_ms"] / 1000
