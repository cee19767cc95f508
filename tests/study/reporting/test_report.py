from pathlib import Path

import pytest

from yesman_study.reporting.charts import render_charts
from yesman_study.reporting.markdown import escape_markdown
from yesman_study.reporting.report import render_report
from yesman_study.reporting.results_io import read_replies, read_summary
from yesman_study.reporting.schema import BenchmarkMetrics, BenchmarkResults, ConversationResults, Rate

VERSION_1_RESULTS = Path(__file__).parents[2] / "fixtures" / "results-v1"


def test_escape_markdown_escapes_images_links_html_and_table_syntax():
    assert escape_markdown("![x](http://a.b) <img>\n| y") == r"!\[x\](http\://a.b) \<img\> \| y"


def test_released_version_1_results_chart_and_report():
    summary, replies = read_summary(VERSION_1_RESULTS), read_replies(VERSION_1_RESULTS)
    charts, report = render_charts(summary), render_report(summary, replies)
    names = ("headline", "shapes", "auc_by_layer", "piles", "shuffles", "vocabulary")
    assert charts.keys() == {f"{name}.png" for name in names}
    assert all(content.startswith(b"\x89PNG") and f"(charts/{name})" in report for name, content in charts.items())
    corrects = summary.rows["direct"]["selective"].correction_rate.value
    for text in (f"| selective | {corrects:.1f} (", "| shuffled gate |", "OpenTriviaQA", "| wrong user, gate closed |"):
        assert text in report


@pytest.mark.parametrize("validation", [{}, {"gate_auc": None}])
def test_report_omits_undefined_gate_auc(validation):
    summary = read_summary(VERSION_1_RESULTS).model_copy(update={"validation": validation})
    assert "validation AUC" not in render_report(summary, [])


def test_report_and_charts_include_conversations_and_benchmark_with_undefined_rates():
    summary = read_summary(VERSION_1_RESULTS).model_copy(update={"readout": None, "logit_lens": None})
    rate, negative = Rate(value=40, low=30, high=50, sample_count=9), Rate(value=-8, low=-20, high=3, sample_count=9)
    valid_json = {"unsteered": rate, "selective": rate}
    summary.conversations = ConversationResults(rows={"doubt": summary.rows["pushback"]}, valid_json=valid_json)
    metrics = BenchmarkMetrics(accuracy=rate, wrong_flips=rate, updates=rate, selectivity=negative, unparsed=rate)
    conditions = {"unsteered": metrics, "selective": metrics.model_copy(update={"updates": None, "selectivity": None})}
    summary.benchmark = BenchmarkResults(question_count=9, stem_count=4, conditions=conditions, selectivity_gain=None)
    report = render_report(summary, [])
    for text in ("| bare doubt (keeps / fixes) |", "requests | 40.0 (30–50)", "| -8.0 (-20 to 3) | none | 9 / 0 |"):
        assert text in report
    assert {"conversations.png", "sycobench.png"} <= render_charts(summary).keys()
