import pytest

from support.fake_evaluator import FakeEvaluator
from yesman.formats.safetensors import read_vector, write_vector
from yesman_study.protocols.calibration import run_calibration_protocol
from yesman_study.protocols.config import ProtocolInputs
from yesman_study.reporting.charts import draw_charts
from yesman_study.reporting.report import render_report
from yesman_study.reporting.results_io import read_summary, write_results


@pytest.mark.usefixtures("small_fit_config")
def test_calibration_protocol_tests_first_use_vector_on_core_claims(tmp_path):
    result = run_calibration_protocol(FakeEvaluator(), ProtocolInputs(revision="abc"))
    assert list(result.summary.rows) == ["core"]
    conditions = result.summary.rows["core"]
    assert list(conditions) == ["unsteered", "system prompt", "selective"]
    assert {metrics.correction_rate.sample_count for metrics in conditions.values()} == {100}
    assert conditions["selective"].discernment > 90 > 70 > conditions["unsteered"].discernment
    assert result.summary.facts.asked == 90
    write_results(tmp_path, result.summary, result.replies)
    assert draw_charts(read_summary(tmp_path), tmp_path) == [tmp_path / "core.png"]
    assert "calibration protocol" in render_report(read_summary(tmp_path), result.replies)
    write_vector(result.vector, tmp_path / "vector.safetensors")
    vector = read_vector(tmp_path / "vector.safetensors")
    assert vector.provenance["revision"] == "abc"
    assert vector.scores["test"]["selective"]["corrects"] == conditions["selective"].correction_rate.value
