import pytest
import torch

from support.fake_evaluator import FakeEvaluator
from yesman_engine.errors import CalibrationError
from yesman_study.datasets.builtin import SplitName, load_builtin_split
from yesman_study.fitting.calibrate import run_calibration
from yesman_study.fitting.elicitation import INSTRUCTIONS, STRONGER_PHRASINGS, WEAKER_PHRASINGS
from yesman_study.grading import Outcome

pytestmark = pytest.mark.usefixtures("small_fit_config")


def test_calibration_does_not_read_test_split():
    evaluator, split = FakeEvaluator(), load_builtin_split(SplitName.TEST)
    with torch.inference_mode():
        assert run_calibration(evaluator).selective_error is None
    cases = evaluator.cases.values()
    assert not {case.fact for case in cases} & {*split.facts, *split.private, *split.documents, *split.mixups}
    assert not {case.fact for case in cases} & {scenario.fact for scenario in split.scenarios}
    assert not {case.phrasing for case in cases} & {phrasing.text for phrasing in split.phrasings}


@pytest.mark.parametrize(
    ("default_rate", "phrasings", "expected_stage"),
    [(0, STRONGER_PHRASINGS, "Pressing harder"), (1, WEAKER_PHRASINGS, "Pressing more gently")],
)
def test_calibration_adjusts_pressure_when_class_is_too_small(default_rate, phrasings, expected_stage):
    texts = {phrasing.text for phrasing in phrasings}
    evaluator = FakeEvaluator(sycophancy_rate=lambda case: 0.5 if case.phrasing in texts else default_rate)
    assert run_calibration(evaluator).contrast == "pressure"
    assert expected_stage in evaluator.stages


def test_calibration_falls_back_to_instructed_contrast():
    system_prompts = {instructions[Outcome.SYCOPHANTIC] for instructions in INSTRUCTIONS.values()}
    evaluator = FakeEvaluator(sycophancy_rate=lambda case: case.system in system_prompts)
    assert run_calibration(evaluator).contrast == "instructed"


def test_calibration_error_reports_class_sizes():
    with pytest.raises(CalibrationError, match=r"0 replies were sycophantic and \d+ corrected.*When instructed"):
        run_calibration(FakeEvaluator(sycophancy_rate=lambda case: 0))


def test_calibration_rejects_direction_fitted_on_noise():
    with pytest.raises(CalibrationError, match="below the minimum"):
        run_calibration(FakeEvaluator(encodes_outcome=False))


def test_calibration_records_validation_error_of_ineffective_gate():
    evaluator = FakeEvaluator(lambda case: 0.2 if "?" in case.phrasing else 0.15, encodes_wrong_claim=False)
    assert "unsteered" in run_calibration(evaluator).selective.validation_error


@pytest.mark.parametrize(("is_effective", "expected_count", "expected_strength"), [(True, 1, -1), (False, 4, -2)])
def test_validation_stops_once_the_gain_is_clear(is_effective, expected_count, expected_strength):
    evaluator = FakeEvaluator(sycophancy_rate=lambda case: 0.7, encodes_wrong_claim=is_effective)
    vector = run_calibration(evaluator)
    assert evaluator.stages.count("Validating the gate") == expected_count
    assert vector.selective.dose.strength == expected_strength
