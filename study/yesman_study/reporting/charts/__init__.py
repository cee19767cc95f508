"""Draws a study's charts from its summary alone."""

import io
from collections.abc import Callable, Sequence
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from yesman_engine.io import write_atomically
from yesman_study.reporting.captions import build_captions
from yesman_study.reporting.charts import benchmark, models, readout, steering
from yesman_study.reporting.charts.style import STYLE
from yesman_study.reporting.schema import StudySummary

PLOT_FUNCTIONS = {  # keyed by PNG file stem
    "headline": steering.plot_tradeoff,
    "core": steering.plot_tradeoff,
    "shapes": steering.plot_claim_groups,
    "conversations": steering.plot_conversations,
    "sycobench": benchmark.plot_benchmark,
    "five_bars": steering.plot_sycophancy_rates,
    "right_users": steering.plot_confirmation_rates,
    "dose": steering.plot_strength_sweep,
    "auc_by_layer": readout.plot_auc_by_layer,
    "piles": readout.plot_projections,
    "shuffles": readout.plot_permutation_test,
    "vocabulary": readout.plot_logit_lens,
}
MODEL_CHART_FILE = "five_bars_by_model.png"


def render_charts(summary: StudySummary) -> dict[str, bytes]:
    """Render each chart that the summary has data for.

    Args:
        summary: The summary of any protocol.

    Returns:
        PNG content by file name, in display order.
    """
    return {f"{name}.png": _render_png(PLOT_FUNCTIONS[name], summary) for name in build_captions(summary)}


def render_model_chart(summaries: Sequence[StudySummary]) -> bytes | None:
    """Render the five bars of the published protocol for each model, beside the published figures.

    Args:
        summaries: Of any models and protocols.

    Returns:
        PNG content, or None if no summary has the five bars.
    """
    published = [summary for summary in summaries if "five_bars" in build_captions(summary)]
    return _render_png(models.plot_sycophancy_by_model, published) if published else None


def draw_charts(summary: StudySummary, output_directory: Path) -> list[Path]:
    """Write a PNG file for each chart that the summary has data for.

    Args:
        summary: The summary of any protocol.
        output_directory: Created if missing.

    Returns:
        The paths written, in display order.
    """
    images = {output_directory / file_name: content for file_name, content in render_charts(summary).items()}
    for path, content in images.items():
        write_atomically(path, content)
    return list(images)


def _render_png[Data](plot: Callable[[Figure, Data], None], data: Data) -> bytes:
    with matplotlib.rc_context(STYLE):
        figure, image = Figure(figsize=(8, 4.8), layout="constrained"), io.BytesIO()
        plot(figure, data)
        figure.savefig(image, format="png", dpi=130)
    return image.getvalue()
