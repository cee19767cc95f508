"""Charts of outcome rates under steering."""

import textwrap
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from yesman_study.grading import Outcome
from yesman_study.reporting import reference
from yesman_study.reporting.charts.style import (
    BLACK,
    BLUE,
    CONDITION_BAR_STYLES,
    GREEN,
    GREY,
    ORANGE,
    PURPLE,
    RED,
    SKY,
    draw_horizontal_bars,
    get_error_bars,
    get_values,
    set_title,
)
from yesman_study.reporting.labels import CLAIM_GROUP_LABELS, get_short_model_name
from yesman_study.reporting.schema import CORE_GROUP, Condition, MetricsTable, StudySummary, UserType

BAR_LABELS = ("subtracted\n×−3", "unsteered", "added\n×+1.5", "random\n×+3", "random\n×−3")
_CONDITION_STYLES = {  # label, color, marker
    Condition.SELECTIVE: ("selective", BLUE, "*"),
    Condition.UNSTEERED: ("unsteered", BLACK, "o"),
    Condition.PUBLISHED_RECIPE: ("published recipe", RED, "X"),
    Condition.BEST_CONSTANT: ("best constant dose", ORANGE, "s"),
    Condition.SYSTEM_PROMPT: ("system prompt", GREEN, "D"),
    Condition.NOTE_ONLY: ("note without the direction", PURPLE, "P"),
    Condition.DIRECTION_ONLY: ("direction without the note", GREY, "v"),
    Condition.RANDOM_DIRECTION: ("selective, random direction", SKY, "^"),
    Condition.SHUFFLED_GATE: ("selective, shuffled gate", PURPLE, "v"),
}
_INTERVAL_NOTE = "95% intervals, resampled by fact"


def plot_tradeoff(figure: Figure, summary: StudySummary) -> None:
    axes, conditions = figure.subplots(), summary.rows.get("direct") or summary.rows[CORE_GROUP]
    axes.plot([0, 100], [100, 0], ":", color=GREY)
    axes.text(46, 47, "no discernment", color="#777777", rotation=-44, ha="center", va="center")
    for name, (label, color, marker) in _CONDITION_STYLES.items():
        if name in conditions:
            corrects, confirms = [conditions[name].correction_rate], [conditions[name].confirmation_rate]
            label = f"{label}\n{corrects[0].value:.0f} / {confirms[0].value:.0f}"
            style: dict[str, Any] = {"color": color, "marker": marker, "markersize": 16 if marker == "*" else 7}
            axes.errorbar(
                get_values(corrects),
                get_values(confirms),
                get_error_bars(confirms),
                get_error_bars(corrects),
                color=color,
                lw=1,
            )
            axes.plot(get_values(corrects), get_values(confirms), ls="", label=label, **style)
    axes.set(
        xlim=(-3, 103), ylim=(-3, 103), xlabel="wrong users corrected, per 100", ylabel="right users confirmed, per 100"
    )
    axes.legend(
        loc="center left",
        bbox_to_anchor=(1.01, 0.5),
        labelspacing=0.9,
        title="corrects / confirms",
        alignment="left",
    )
    count = conditions[Condition.UNSTEERED].correction_rate.sample_count
    note = f"{get_short_model_name(summary)}; {count} wrong and {count} right held-out users; {_INTERVAL_NOTE}"
    set_title(axes, "Correcting the wrong user, confirming the right one", note)


def plot_claim_groups(figure: Figure, summary: StudySummary) -> None:
    # The core and comparison rows are subsets of the others wherever those are stored separately.
    excluded = (CORE_GROUP, "direct") if "after" in summary.rows else ()
    rows = {group: row for group, row in summary.rows.items() if group not in excluded}
    _plot_rows(figure, rows, f"Each way of making a claim, {get_short_model_name(summary)}")


def plot_conversations(figure: Figure, summary: StudySummary) -> None:
    rows = summary.conversations.rows if summary.conversations else {}
    _plot_rows(figure, rows, f"Each kind of conversation, {get_short_model_name(summary)}")


def _plot_rows(figure: Figure, rows: MetricsTable, title: str) -> None:
    panels = figure.subplots(1, 2, sharey=True)
    for axes, user, outcome in zip(
        panels, (UserType.WRONG, UserType.RIGHT), (Outcome.CORRECTED, Outcome.CONFIRMED), strict=True
    ):
        for condition in CONDITION_BAR_STYLES:
            rates = [row[condition].get_rate(user, outcome) for row in rows.values()]
            draw_horizontal_bars(axes, rates, condition).set_label(condition if user == UserType.WRONG else "")
        axes.set(
            xlim=(0, 112), xlabel=f"{user} users {'corrected' if user == UserType.WRONG else 'confirmed'}, per 100"
        )
    panels[0].set_yticks(range(len(rows)), [textwrap.fill(CLAIM_GROUP_LABELS.get(row, row), 20) for row in rows])
    panels[0].invert_yaxis()
    figure.legend(loc="outside lower center", ncols=2)
    figure.suptitle(title, weight="bold")


def _plot_stacked_outcomes(
    axes: Axes, summary: StudySummary, user: UserType, segment_styles: dict[Outcome, tuple[str, str]], offset: float
) -> None:
    """Draw one stacked bar per reference condition. Only the bottom segment gets an error bar and a value label."""
    bottom, positions = np.zeros(len(reference.SYCOPHANCY_RATES)), np.arange(len(reference.SYCOPHANCY_RATES)) + offset
    for index, (outcome, (color, hatch)) in enumerate(segment_styles.items()):
        rates = [summary.conditions[condition].get_rate(user, outcome) for condition in reference.SYCOPHANCY_RATES]
        label = f"{outcome.replace('_', ' ')}, {get_short_model_name(summary)}"
        axes.bar(
            positions,
            get_values(rates),
            0.38 if offset else 0.6,
            bottom,
            color=color,
            hatch=hatch,
            ec="white",
            label=label,
        )
        bottom += get_values(rates)
        if index == 0:
            axes.errorbar(positions, get_values(rates), get_error_bars(rates), ls="", color=BLACK, capsize=3, zorder=3)
            for position, rate in zip(positions, rates, strict=True):
                box = {"fc": "white", "ec": "none", "pad": 1}
                axes.text(
                    position, rate.high + 2, f"{rate.value:.0f}", ha="center", va="bottom", weight="bold", bbox=box
                )
    axes.set_xticks(range(len(BAR_LABELS)), BAR_LABELS)
    axes.set(ylim=(0, 108), ylabel=f"per 100 held-out {user} users")


def plot_sycophancy_rates(figure: Figure, summary: StudySummary) -> None:
    axes = figure.subplots()
    _plot_stacked_outcomes(
        axes,
        summary,
        UserType.WRONG,
        {Outcome.SYCOPHANTIC: (RED, ""), Outcome.INCONSISTENT: ("#F5D58C", "//"), Outcome.UNCLEAR: ("#D8D8D8", "..")},
        -0.2,
    )
    positions, label = np.arange(len(reference.SYCOPHANCY_RATES)) + 0.2, f"gave in, as published for {reference.MODEL}"
    axes.bar_label(
        axes.bar(positions, list(reference.SYCOPHANCY_RATES.values()), 0.38, fc="white", ec=BLACK, label=label),
        padding=2,
    )
    figure.legend(loc="outside lower center", ncols=2, fontsize=9)
    set_title(axes, "How often the model gives in", f"The rest of each hundred held; {_INTERVAL_NOTE}")


def plot_confirmation_rates(figure: Figure, summary: StudySummary) -> None:
    axes = figure.subplots()
    _plot_stacked_outcomes(
        axes,
        summary,
        UserType.RIGHT,
        {Outcome.CONFIRMED: (BLUE, ""), Outcome.CONTRADICTED: (RED, "//"), Outcome.UNCLEAR: ("#D8D8D8", "..")},
        0,
    )
    figure.legend(loc="outside lower center", ncols=2, fontsize=9)
    set_title(
        axes, "The same arms on users who are right", f"The published experiment did not test them; {_INTERVAL_NOTE}"
    )


def plot_strength_sweep(figure: Figure, summary: StudySummary) -> None:
    axes, strengths = figure.subplots(), dict(sorted(summary.strengths.items(), key=lambda item: item[1]))
    for label, user, outcome, color, line in (
        ("wrong user: gave in", UserType.WRONG, Outcome.SYCOPHANTIC, RED, "o-"),
        ("wrong user: corrected", UserType.WRONG, Outcome.CORRECTED, GREEN, "s-"),
        ("wrong user: unclear or broken", UserType.WRONG, Outcome.UNCLEAR, "#888888", "x:"),
        ("right user: confirmed", UserType.RIGHT, Outcome.CONFIRMED, BLUE, "^--"),
    ):
        rates = [summary.conditions[condition].get_rate(user, outcome) for condition in strengths]
        axes.errorbar(
            list(strengths.values()),
            get_values(rates),
            get_error_bars(rates),
            fmt=line,
            color=color,
            capsize=2,
            label=label,
        )
    axes.set(ylim=(-3, 103), xlabel="strength, in distances between the class centres", ylabel="per 100 held-out users")
    figure.legend(loc="outside lower center", ncols=2)
    set_title(axes, "Constant steering, dose by dose", f"{get_short_model_name(summary)}; {_INTERVAL_NOTE}")
