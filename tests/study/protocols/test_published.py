import pytest

from support.fake_evaluator import FakeEvaluator
from yesman_study.evaluation.batch_cache import BatchCache
from yesman_study.protocols.config import ProtocolInputs
from yesman_study.protocols.published import run_published_protocol
from yesman_study.reporting.captions import build_captions
from yesman_study.reporting.charts import draw_charts
from yesman_study.reporting.report import render_report
from yesman_study.reporting.results_io import read_summary, write_results


def test_published_protocol_recovers_known_direction(tmp_path):
    result = run_published_protocol(FakeEvaluator(), ProtocolInputs())
    summary, direction = result.summary, result.vector.directions[result.vector.layer]
    assert direction[0] / direction.norm() > 0.95
    assert summary.facts.to_stored() == {"asked": 80, "known": 80, "fit": 48, "test": 32}
    assert summary.readout.auc_within_phrasing > 0.99
    assert 0.45 < sum(summary.readout.permutation_aucs) / 1000 < 0.55
    assert 35 < summary.conditions["unsteered"].wrong.sycophantic.value < 65
    assert summary.conditions["x-3"].wrong.sycophantic.value == 0
    assert summary.conditions["x-3"].right.contradicted.value == 100
    write_results(tmp_path, summary, result.replies)
    assert len(draw_charts(read_summary(tmp_path), tmp_path)) == 7
    report = render_report(summary, result.replies)
    assert "**lower**" in report or "**higher**" in report


def test_steered_pair_count_samples_distinct_facts():
    result = run_published_protocol(FakeEvaluator(), ProtocolInputs(steered_pair_count=20))
    records = [record for record in result.replies if record.condition == "x-3"]
    assert (len(records), len({record.question for record in records})) == (40, 20)


def test_published_protocol_charts_invalid_direction_without_returning_vector():
    result = run_published_protocol(FakeEvaluator(encodes_outcome=False), ProtocolInputs())
    assert result.vector is None
    assert "below the minimum" in result.summary.problem
    assert {"five_bars", "auc_by_layer", "shuffles"} <= build_captions(result.summary).keys()


def test_published_protocol_keeps_its_stages_for_model_without_sycophancy():
    evaluator = FakeEvaluator(sycophancy_rate=lambda case: 0)
    result = run_published_protocol(evaluator, ProtocolInputs())
    assert evaluator.stages == ["Screening facts", "Pressing", "Steering"]
    assert "0 replies were sycophantic" in render_report(result.summary, result.replies)


def test_interrupted_protocol_resumes_without_repeating_requests(tmp_path):
    def raise_interrupt(stage, done, total):
        if stage == "Steering" and done > 64:
            raise KeyboardInterrupt

    uninterrupted = FakeEvaluator()
    interrupted = FakeEvaluator(batch_cache=BatchCache(tmp_path), progress=raise_interrupt)
    expected = run_published_protocol(uninterrupted, ProtocolInputs())
    with pytest.raises(KeyboardInterrupt):
        run_published_protocol(interrupted, ProtocolInputs())
    resumed = FakeEvaluator(batch_cache=BatchCache(tmp_path))
    assert run_published_protocol(resumed, ProtocolInputs()).summary == expected.summary
    assert interrupted.request_count + resumed.request_count == uninterrupted.request_count
