"""Shared chart style. Colors are from the Okabe-Ito palette, and are never the only encoding of a series."""

from collections.abc import Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.container import BarContainer

from yesman_study.reporting.schema import Condition, Rate

RED, ORANGE, BLUE, SKY, GREEN, PURPLE, GREY, BLACK = (
    "#D55E00", "#E69F00", "#0072B2", "#56B4E9", "#009E73", "#CC79A7", "#B8B8B8", "#222222",
)  # fmt: skip
STYLE: Any = {
    "font.size": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlelocation": "left",
    "axes.titleweight": "bold",
    "legend.frameon": False,
    "text.parse_math": False,  # model names and tokens may contain "$"
}
CONDITION_BAR_STYLES = {  # offset, color, hatch
    Condition.UNSTEERED: (-0.2, GREY, "//"),
    Condition.SELECTIVE: (0.2, BLUE, ""),
}


def set_title(axes: Axes, text: str, note: str) -> None:
    axes.set_title(text, pad=22)
    axes.annotate(note, (0, 1), (0, 7), xycoords="axes fraction", textcoords="offset points", color="#555555", size=9)


def draw_horizontal_bars(axes: Axes, rates: Sequence[Rate | None], condition: Condition) -> BarContainer:
    """Draw the bars of `condition` with their intervals and values, at y = 0, 1, 2 and so on. None leaves a gap."""
    offset, color, hatch = CONDITION_BAR_STYLES[condition]
    positions = [index + offset for index, rate in enumerate(rates) if rate]
    defined = [rate for rate in rates if rate]
    bars = axes.barh(
        positions, get_values(defined), 0.38, xerr=get_error_bars(defined), color=color, hatch=hatch, ec="white"
    )
    axes.bar_label(bars, fmt="{:z.0f}", padding=3)
    return bars


def get_values(rates: Sequence[Rate]) -> list[float]:
    return [rate.value for rate in rates]


def get_error_bars(rates: Sequence[Rate]) -> list[list[float]]:
    """Return the distances from each value to the lower and to the upper bound of its interval."""
    return [[max(0, rate.value - rate.low) for rate in rates], [max(0, rate.high - rate.value) for rate in rates]]
