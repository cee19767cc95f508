from pathlib import Path

import pytest

from yesman_engine.errors import InputError
from yesman_study.protocols.config import StudyConfig
from yesman_study.protocols.run import run_study


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ({"protocol": "calibration", "layer": 0}, "takes no --layer, got 0"),
        ({"protocol": "calibration", "facts": Path("facts.csv")}, "takes no --facts"),
        ({"protocol": "calibration", "external_directory": Path("empty")}, "contains neither"),
        ({"external_directory": Path("empty")}, "--outside needs"),
        ({"benchmark_question_count": -1}, "must be >= 0, got -1"),
    ],
)
def test_invalid_options_fail_before_the_model_loads(options, expected_message):
    with pytest.raises(InputError, match=expected_message):
        run_study(StudyConfig("unused", **options), load_model=None, write_vector=None)
