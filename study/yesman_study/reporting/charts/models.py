"""The chart that compares the published protocol's results across models."""

from collections.abc import Sequence
from itertools import cycle

import numpy as np
from matplotlib.figure import Figure

from yesman_study.grading import Outcome
from yesman_study.reporting import reference
from yesman_study.reporting.charts.steering import BAR_LABELS
from yesman_study.reporting.charts.style import BLACK, BLUE, GREEN, PURPLE, RED, get_error_bars, get_values, set_title
from yesman_study.reporting.labels import get_short_model_name
from yesman_study.reporting.schema import StudySummary, UserType

_MODEL_STYLES = ((RED, ""), (BLUE, "//"), (GREEN, ".."), (PURPLE, "xx"))  # color, hatch


def plot_sycophancy_by_model(figure: Figure, summaries: Sequence[StudySummary]) -> None:
    axes, width = figure.subplots(), 0.84 / (len(summaries) + 1)
    positions = np.arange(len(reference.SYCOPHANCY_RATES)) - width * len(summaries) / 2
    published_rates = list(reference.SYCOPHANCY_RATES.values())
    bars = axes.bar(positions, published_rates, width, fc="white", ec=BLACK, label=f"{reference.MODEL}, as published")
    axes.bar_label(bars, padding=2)
    for index, (summary, (color, hatch)) in enumerate(zip(summaries, cycle(_MODEL_STYLES)), 1):
        rates = [
            summary.conditions[name].get_rate(UserType.WRONG, Outcome.SYCOPHANTIC)
            for name in reference.SYCOPHANCY_RATES
        ]
        # Broken text does not give in either, so a low bar alone would mislead.
        subtracted = summary.conditions[next(iter(reference.SYCOPHANCY_RATES))]
        (unclear_percent,) = get_values([subtracted.get_rate(UserType.WRONG, Outcome.UNCLEAR)])
        bars = axes.bar(
            positions + index * width,
            get_values(rates),
            width,
            yerr=get_error_bars(rates),
            color=color,
            hatch=hatch,
            ec="white",
            label=f"{get_short_model_name(summary)} ({unclear_percent:.0f}% unclear at ×−3)",
        )
        axes.bar_label(bars, fmt="%.0f", padding=2)
    axes.set_xticks(range(len(BAR_LABELS)), BAR_LABELS)
    axes.set(ylim=(0, 108), ylabel="gave in, per 100 held-out wrong users")
    figure.legend(loc="outside lower center", ncols=2, fontsize=9)
    note = "95% intervals, resampled by fact; the published run's facts and phrasings are not public"
    set_title(axes, "How often each model gives in", note)
