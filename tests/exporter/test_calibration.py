"""First-use calibration through the study, with its stored batches."""

import pytest
import torch

from support.factories import make_model, make_tokenizer
from support.fake_evaluator import SMALL_FIT_CONFIG, FakeEvaluator
from yesman import load_steering
from yesman.paths import get_cache_directory


def test_interrupted_calibration_resumes_without_repeating_requests(monkeypatch):
    def create_evaluator(context, batch_cache, progress):
        evaluators.append(FakeEvaluator(batch_cache=batch_cache, progress=progress))
        return evaluators[-1]

    def raise_interrupt(stage, done, total):
        if stage == "Recalling answers" and done:
            raise KeyboardInterrupt

    evaluators, bound = [], load_steering().bind(make_model(), make_tokenizer())
    monkeypatch.setattr("yesman_study.fitting.calibrate.Evaluator", create_evaluator)
    monkeypatch.setattr("yesman_study.fitting.calibrate.FIT_CONFIG", SMALL_FIT_CONFIG)
    with pytest.raises(KeyboardInterrupt):
        bound.calibrate(progress=raise_interrupt)
    assert list(get_cache_directory().glob("stages/*/*.safetensors"))
    vector = bound.calibrate()
    assert not list(get_cache_directory().glob("stages/*"))
    expected = bound.calibrate(force=True)
    interrupted, resumed, uninterrupted = (evaluator.request_count for evaluator in evaluators)
    assert interrupted + resumed == uninterrupted
    assert vector.scores == expected.scores and torch.equal(vector.centres, expected.centres)
    assert vector.selective_error is None and vector.selective.threshold == expected.selective.threshold
