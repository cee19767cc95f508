"""Rendering of the evidence tab."""

import html
import re

from support.demo import make_condition_metrics, save_model_and_vector, write_synthetic_results
from yesman_space.study_results import load_study_results
from yesman_space.views.evidence import render_charts, render_limitations, render_model_table, render_usage_example
from yesman_space.views.reply_table import get_value_label
from yesman_study.reporting.results_io import find_bundled_results, read_summary, write_results


def test_usage_example_executes(tmp_path, monkeypatch):
    model = save_model_and_vector(tmp_path)[1]
    monkeypatch.chdir(tmp_path)
    install_command, code = re.findall(r"<pre[^>]*>(.*?)</pre>", render_usage_example(model, selective=True), re.DOTALL)
    assert install_command.startswith("pip install")
    exec(html.unescape(code), {})


def test_model_table_and_limitations_show_saved_rates(tmp_path):
    studies = [("a/first", "full"), ("b/second", "full"), ("c/third", "published")]
    results_by_model = load_study_results([write_synthetic_results(tmp_path, *study) for study in studies], "a/first")
    table = render_model_table(list(results_by_model.values()))
    assert len(re.findall(r"<td>20 / 20</td><td>not run</td><td><b>70 / 70</b>", table)) == 2 and "third" not in table
    limitations = render_limitations(results_by_model["a/first"], list(results_by_model))
    assert "mix-ups, first leaves 30 of 100" in limitations and "first, second, third. No Qwen" in limitations


def test_model_with_calibration_and_published_results_is_shown(tmp_path):
    directories = [write_synthetic_results(tmp_path, "a/first", protocol) for protocol in ("published", "calibration")]
    summary = read_summary(directories[1])
    rates = {"unsteered": 10, "system prompt": 30, "selective": 80}
    summary.rows = {"core": {name: make_condition_metrics(rate) for name, rate in rates.items()}}
    write_results(directories[1], summary, [])
    results = load_study_results(directories, "a/first")["a/first"]
    assert "<td>10 / 10</td><td>30 / 30</td><td><b>80 / 80</b>" in render_model_table([results])
    assert "pushback, first leaves 20 of 100" in render_limitations(results, ["a/first"])
    assert [chart.protocol for chart in results.charts] == ["calibration"]


def test_bundled_results_render_without_unexplained_terms():
    results_by_model = load_study_results(find_bundled_results(), "a/b")
    assert "<table" in render_model_table(list(results_by_model.values()))
    for results in results_by_model.values():
        captions = re.findall(r"<figcaption>(.*?)</figcaption>", render_charts(results, "a/b"))
        labels = [get_value_label(value) for value in results.get_distinct_values("condition")]
        assert captions and not re.search(r"\barms?\b|x[+-]\d|random [+-]", " ".join(captions + labels))
        assert all("0.5 is chance" in caption for caption in captions if "AUC" in caption)
