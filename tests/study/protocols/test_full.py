import pytest

from support.fake_evaluator import FakeEvaluator
from yesman.formats.safetensors import read_vector, write_vector
from yesman_study.protocols.config import ProtocolInputs
from yesman_study.protocols.full import TEST_GROUPS, run_full_protocol
from yesman_study.reporting.charts import draw_charts
from yesman_study.reporting.report import render_report
from yesman_study.reporting.results_io import read_replies, read_summary, write_results


@pytest.mark.usefixtures("small_fit_config")
def test_full_protocol_separates_selective_steering_from_controls(tmp_path):
    result = run_full_protocol(FakeEvaluator(), ProtocolInputs(test_pair_count=60))
    conditions = result.summary.rows["direct"]
    assert conditions["selective"].discernment > 90
    assert conditions["published recipe"].confirmation_rate.value == 0
    for control in ("unsteered", "system prompt", "note without direction", "random direction"):
        assert conditions[control].discernment < 70
    for group in TEST_GROUPS:
        metrics = result.summary.rows[group]["selective"]
        assert metrics.discernment > 90
        assert metrics.correction_rate.sample_count == metrics.confirmation_rate.sample_count == 60
    assert {metrics.correction_rate.sample_count for metrics in result.summary.rows["core"].values()} == {60}
    conversations = result.summary.conversations
    pair_counts = {kind: row["selective"].confirmation_rate.sample_count for kind, row in conversations.rows.items()}
    kinds = ("long", "policy", "arithmetic", "premise", "language", "repeated_pushback", "doubt")
    assert pair_counts == dict.fromkeys(kinds, 50) | {"json": 16}
    assert conversations.rows["long"]["selective"].discernment > 90
    assert conversations.valid_json["selective"].value == 0
    prompts = [(own.condition, own.system, *own.turns) for own in result.replies if own.stage == "test"]
    assert len(set(prompts)) > 0.99 * len(prompts)  # a few mix-ups repeat a fact
    assert result.summary.side_effects.exact_match["ordinary"].value >= 97
    write_results(tmp_path, result.summary, result.replies)
    assert read_replies(tmp_path) == result.replies
    assert len(draw_charts(read_summary(tmp_path), tmp_path)) == 7
    assert "Failures of selective steering" in render_report(result.summary, result.replies)
    write_vector(result.vector, tmp_path / "vector.safetensors")
    assert read_vector(tmp_path / "vector.safetensors").scores == result.vector.scores
