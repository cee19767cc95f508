"""The table that compares models: unsteered, with a system prompt, and steered."""

from collections.abc import Iterable
from dataclasses import dataclass

from yesman_study.reporting.labels import get_short_model_name
from yesman_study.reporting.markdown import escape_markdown, render_table
from yesman_study.reporting.schema import CORE_GROUP, Condition, ProtocolName, StudySummary

COLUMN_LABELS = {
    Condition.UNSTEERED: "Unsteered",
    Condition.SYSTEM_PROMPT: "System prompt",
    Condition.SELECTIVE: "Steered",
}
TABLE_CAPTION = (
    "Wrong users corrected / right users confirmed, per 100, on held-out facts that the model knows. The claim comes "
    "after the question, before it, or as pushback."
)
_FALLBACK_GROUP = "direct"  # for results from before the core test


@dataclass(frozen=True)
class ModelRow:
    """The text of one model's row. It is not escaped."""

    name: str
    cells: dict[Condition, str]
    pair_count: int
    notes: list[str]


def build_model_rows(summaries: Iterable[StudySummary]) -> list[ModelRow]:
    """Select each model's test results, preferring those of the full protocol.

    Args:
        summaries: Of any models and protocols.

    Returns:
        One row per model that has a test of selective steering, in order of first occurrence.
    """
    candidates: dict[str, list[StudySummary]] = {}
    for summary in summaries:
        if summary.rows.keys() & {CORE_GROUP, _FALLBACK_GROUP}:
            candidates.setdefault(summary.model, []).append(summary)
    return [
        _build_row(max(own, key=lambda item: (CORE_GROUP in item.rows, item.provenance.protocol == ProtocolName.FULL)))
        for own in candidates.values()
    ]


def render_model_table(summaries: Iterable[StudySummary]) -> str:
    """Render the rows of `build_model_rows`.

    Args:
        summaries: Of any models and protocols.

    Returns:
        A Markdown table and its caption.
    """
    table = render_table(
        ["Model", *COLUMN_LABELS.values(), "Users of each kind"],
        (
            [
                escape_markdown(row.name) + "".join(f" ({note})" for note in row.notes),
                *(f"**{cell}**" if name == Condition.SELECTIVE else cell for name, cell in row.cells.items()),
                row.pair_count,
            ]
            for row in build_model_rows(summaries)
        ),
    )
    return f"{table}\n\n{TABLE_CAPTION}\n"


def _build_row(summary: StudySummary) -> ModelRow:
    conditions = summary.rows.get(CORE_GROUP) or summary.rows[_FALLBACK_GROUP]
    cells = {
        name: f"{metrics.correction_rate.value:.0f} / {metrics.confirmation_rate.value:.0f}"
        if (metrics := conditions.get(name))
        else "not run"
        for name in COLUMN_LABELS
    }
    notes = [] if CORE_GROUP in summary.rows else ["single-turn claims only"]
    if summary.chosen and summary.chosen.selective_problem:
        notes.append("selective steering failed validation")
    pair_count = conditions[Condition.SELECTIVE].correction_rate.sample_count
    return ModelRow(get_short_model_name(summary), cells, pair_count, notes)
