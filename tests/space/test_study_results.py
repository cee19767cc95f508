"""Grouping and filtering of saved study results."""

from support.demo import write_synthetic_results
from yesman_space.study_results import load_study_results


def test_study_results_prefer_running_model_and_full_protocol(tmp_path):
    studies = [("a/first", "full"), ("b/second", "published"), ("b/second", "full")]
    directories = [write_synthetic_results(tmp_path, *study) for study in studies]
    results_by_model = load_study_results(directories, "b/second")
    assert list(results_by_model) == ["b/second", "a/first"]
    results = results_by_model["b/second"]
    assert [path.parents[1] for path, *_ in results.charts] == directories[2:]
    assert len(results.filter_replies("ANKARA", condition="selective", user="")) == 20
    assert list(load_study_results(directories, "c/third")) == ["a/first", "b/second"]
