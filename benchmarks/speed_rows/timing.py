"""Times competing functions in turns, and formats the results."""

import time
from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import Any, NamedTuple

TABLE_HEADER = "| Workload | Baseline | Baseline's cost | yesman's cost | Ratio | Notes |\n|---|---|---|---|---|---|"


class Timing(NamedTuple):
    seconds: float
    result: Any


def time_call(function: Callable[[], Any]) -> Timing:
    start = time.perf_counter()
    result = function()
    return Timing(time.perf_counter() - start, result)


def time_interleaved(functions: Sequence[Callable[[], Any]], repeat_count: int) -> list[Timing]:
    """Return each function's fastest run. They take turns, so that a transient system load affects all of them."""
    rounds = [[time_call(function) for function in functions] for _ in range(repeat_count)]
    return [min(timings, key=attrgetter("seconds")) for timings in zip(*rounds, strict=True)]


def format_row(
    workload: str, baseline_name: str, baseline_cost: float, yesman_cost: float, note: str = "", unit: str = "s"
) -> str:
    costs = f"{baseline_cost:.2f} {unit} | {yesman_cost:.2f} {unit}"
    return f"| {workload} | {baseline_name} | {costs} | {baseline_cost / yesman_cost:.2f}× | {note} |"


def format_skipped_row(workload: str, reason: str) -> str:
    return f"| {workload} | | | | | skipped: {reason} |"
