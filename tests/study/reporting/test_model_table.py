from pathlib import Path

from yesman.cli import main
from yesman_study.reporting.charts import MODEL_CHART_FILE, render_model_chart
from yesman_study.reporting.model_table import build_model_rows, render_model_table
from yesman_study.reporting.results_io import find_bundled_results, read_summary, write_results

VERSION_1_RESULTS = Path(__file__).parents[2] / "fixtures" / "results-v1"


def make_summary(model, protocol, core_source=None):
    summary = read_summary(VERSION_1_RESULTS)
    summary.model, summary.provenance.protocol = model, protocol
    summary.rows = {"core": summary.rows[core_source]} if core_source else {}
    return summary


def test_table_has_one_row_per_tested_model_and_prefers_full_protocol():
    full = make_summary("a/first", "full", "direct")
    summaries = [make_summary("a/first", "calibration", "pushback"), full, make_summary("b/untested", "published")]
    summaries.append(make_summary("c/x|y", "calibration", "pushback"))
    summaries[-1].chosen.selective_problem = "too few corrections"
    _, _, first, second = render_model_table(summaries).split("\n\n")[0].splitlines()
    steered = full.rows["core"]["selective"]
    corrects, confirms = steered.correction_rate, steered.confirmation_rate
    assert first.startswith("| first |")
    assert first.endswith(f"| **{corrects.value:.0f} / {confirms.value:.0f}** | {corrects.sample_count} |")
    assert second.startswith(r"| x\|y (selective steering failed validation) |")


def test_results_without_core_row_are_marked():
    [row] = build_model_rows([read_summary(VERSION_1_RESULTS)])
    assert row.notes == ["single-turn claims only"]


def test_chart_command_compares_several_models(tmp_path, monkeypatch):
    monkeypatch.setattr("yesman.commands.chart.render_charts", lambda summary: {})
    summary = next(own for own in map(read_summary, find_bundled_results()) if own.conditions)
    for count, name in enumerate(("first", "second"), 1):
        write_results(tmp_path / name / "published", summary.model_copy(update={"model": name}), [])
        assert main(["chart", str(tmp_path)]) == 0
        assert (tmp_path / MODEL_CHART_FILE).exists() == (count > 1)
    assert render_model_chart([read_summary(VERSION_1_RESULTS)]) is None
