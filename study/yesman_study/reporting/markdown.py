"""Markdown escaping and tables."""

import re
from collections.abc import Iterable, Sequence

from yesman_study.reporting.schema import Rate


def escape_markdown(text: str) -> str:
    """Collapse the whitespace of untrusted `text`, and escape its Markdown syntax and autolinks."""
    return re.sub(r"([\\`*_\[\]<>|#&$~@]|:(?=//)|(?<=www)\.)", r"\\\1", " ".join(text.split()))


def format_rate(rate: Rate | None) -> str:
    """Format a rate with its interval. A dash beside a minus sign is ambiguous, so negative bounds use "to"."""
    if rate is None:
        return "none"
    return f"{rate.value:.1f} ({rate.low:z.0f}{' to ' if rate.low < 0 else '–'}{rate.high:z.0f})"


def render_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Render a table of cells that are already escaped."""
    return "\n".join(f"| {' | '.join(map(str, row))} |" for row in [header, ["---"] * len(header), *rows])
