import pytest


@pytest.fixture
def small_fit_config(monkeypatch):
    from support.fake_evaluator import SMALL_FIT_CONFIG

    for module in ("fitting.calibrate", "protocols.full"):
        monkeypatch.setattr(f"yesman_study.{module}.FIT_CONFIG", SMALL_FIT_CONFIG)
