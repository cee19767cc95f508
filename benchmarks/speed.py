"""Times yesman and its baselines in one run, and checks that the outputs agree. See docs/performance.md."""

import argparse
import shutil
from pathlib import Path

import torch
from speed_rows import batching, calibration, chat, demo_memory, hook, serving, streaming
from speed_rows.context import BenchmarkContext
from speed_rows.previous_version import BASELINE_COMMIT
from speed_rows.timing import TABLE_HEADER

from yesman.paths import BUNDLED_NAME

BENCHMARKS = {
    "calibration": calibration.benchmark_calibration,
    "hook": hook.benchmark_hook,
    "chat": chat.benchmark_chat_turn,
    "three_replies": streaming.benchmark_three_replies,
    "serve": serving.benchmark_clients,
    "llama_cpp": serving.benchmark_llama_cpp,
    "capture": batching.benchmark_capture,
    "demo_memory": demo_memory.benchmark_demo_memory,
    "fused_layer": streaming.benchmark_fused_layer,
    "draft_model": streaming.benchmark_draft_model,
    "streaming": streaming.benchmark_streaming,
    "read_many": batching.benchmark_read_many,
    "arms": batching.benchmark_conditions,
}
DEFAULT_ROWS = [name for name in BENCHMARKS if name != "calibration"]  # that one takes up to an hour on a CPU


def parse_positive_int(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"expected a positive integer, got {text!r}")
    return int(text)


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-1.7B-Instruct")
    parser.add_argument("--vector", default=BUNDLED_NAME)
    parser.add_argument("--dtype", default="auto", help="as in load_model; the baselines never use int8")
    parser.add_argument("--draft-model", help="for the rows that run in this process (default: that of load_model)")
    parser.add_argument("--no-draft", action="store_true", help="run those rows without a draft model")
    parser.add_argument(
        "--rows", "--only", nargs="+", choices=BENCHMARKS, default=DEFAULT_ROWS, help="default: all but calibration"
    )
    sizes = parser.add_argument_group("sizes")
    sizes.add_argument("--repeats", type=parse_positive_int, default=3, help="timed runs per side; the fastest counts")
    sizes.add_argument("--scale", type=float, default=1.0, help="multiplies the number of prompts")
    sizes.add_argument("--batch-sizes", nargs="+", type=parse_positive_int, default=[16, 40], help="of the baselines")
    sizes.add_argument("--seed", type=int, default=0, help="seeds the prompt sampling")
    baselines = parser.add_argument_group("baselines")
    baselines.add_argument(
        "--baseline-directory", type=Path, help=f"a checkout of {BASELINE_COMMIT} (default: from git archive)"
    )
    baselines.add_argument("--baseline-vector", default=BUNDLED_NAME, help="the vector that this checkout uses")
    baselines.add_argument("--llama-server", default=shutil.which("llama-server"), help="default: from PATH")
    baselines.add_argument("--gguf", type=Path, help="the model at Q8_0 (default: converted to a temporary file)")
    baselines.add_argument(
        "--transformers-modes",
        nargs="+",
        choices=serving.TRANSFORMERS_MODES,
        default=list(serving.TRANSFORMERS_MODES),
        help="the settings of `transformers serve`; the fastest counts",
    )
    return parser


def main() -> None:
    args = build_parser().parse_args()
    context = BenchmarkContext(args)
    print(f"{args.model} on {context.device} with {torch.get_num_threads()} threads.")
    print(f"yesman loads it in {context.precision}, and the baselines in {context.baseline_precision}.\n")
    print(TABLE_HEADER, flush=True)
    for name in args.rows:
        for line in BENCHMARKS[name](context):
            print(line, flush=True)


if __name__ == "__main__":
    main()
