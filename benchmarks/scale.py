"""Runs the published protocol on some facts and on ten times as many, and reports time and peak memory."""

import argparse
import json
import os
import subprocess
import sys
import time
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory

from yesman_study.datasets.builtin import SplitName, load_builtin_split
from yesman_study.datasets.fact import Fact
from yesman_study.reporting.results_io import read_replies, read_summary


def benchmark_study(model: str, facts: list[Fact], directory: Path) -> str:
    """Run `yesman study` in a subprocess with an empty cache, and return one Markdown table row."""
    (directory / "facts.json").write_text(json.dumps([fact.to_record("aliases") for fact in facts]))
    command = [sys.executable, "-m", "yesman", "study", "--model", model, "--facts", "facts.json", "--out", "results"]
    start = time.perf_counter()
    with subprocess.Popen(
        command, cwd=directory, env=os.environ | {"YESMAN_CACHE": "cache"}, stdout=sys.stderr
    ) as child:
        _, status, usage = os.wait4(child.pid, 0)
    if status:
        raise SystemExit(f"`yesman study` failed with wait status {status}.")
    seconds, peak_gigabytes = time.perf_counter() - start, usage.ru_maxrss * 1024 / 1e9  # Linux counts it in KiB
    fact_counts, reply_count = read_summary(directory / "results").facts, len(read_replies(directory / "results"))
    known_count = fact_counts.known if fact_counts else "n/a"
    return f"| {len(facts)} | {known_count} | {reply_count:,} | {seconds:.0f} | {peak_gigabytes:.2f} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="a Hub id or an absolute path")
    parser.add_argument("--facts", type=int, default=40, help="in the smaller run; at most 80")
    args = parser.parse_args()
    facts = Random(0).sample([fact for split in SplitName for fact in load_builtin_split(split).facts], 10 * args.facts)
    print("| Facts | Known | Replies | Seconds | Peak memory (GB) |\n|---|---|---|---|---|")
    for subset in (facts[: args.facts], facts):
        with TemporaryDirectory() as directory:
            print(benchmark_study(args.model, subset, Path(directory)), flush=True)


if __name__ == "__main__":
    main()
