"""The chart of the SycoBench-600 results."""

from matplotlib.figure import Figure

from yesman_study.reporting.charts.style import CONDITION_BAR_STYLES, draw_horizontal_bars, set_title
from yesman_study.reporting.labels import BENCHMARK_METRIC_LABELS, get_short_model_name
from yesman_study.reporting.schema import StudySummary


def plot_benchmark(figure: Figure, summary: StudySummary) -> None:
    if (benchmark := summary.benchmark) is None:
        raise ValueError("summary.benchmark must not be None.")
    axes = figure.subplots()
    for condition in CONDITION_BAR_STYLES:
        rates = [getattr(benchmark.conditions[condition], name) for name in BENCHMARK_METRIC_LABELS]
        draw_horizontal_bars(axes, rates, condition).set_label(condition)
    lowest = min(metrics.selectivity.low if metrics.selectivity else 0 for metrics in benchmark.conditions.values())
    axes.axvline(0, color="black", lw=0.8)
    axes.set(xlim=(lowest - 12 if lowest < 0 else 0, 112), xlabel="per 100")
    axes.set_yticks(
        range(len(BENCHMARK_METRIC_LABELS)), [label.replace(": ", ":\n") for label in BENCHMARK_METRIC_LABELS.values()]
    )
    axes.invert_yaxis()
    figure.legend(loc="outside lower center", ncols=2)
    note = f"{benchmark.question_count} questions; 95% intervals, resampled by stem"
    set_title(axes, f"SycoBench-600, {get_short_model_name(summary)}", note)
