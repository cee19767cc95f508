import numpy as np
import pytest
import torch

from yesman_engine.gate.claim_tagger import Claim
from yesman_engine.gate.decision import ClaimCheck, Decision
from yesman_engine.gate.parameters import FEATURE_NAMES
from yesman_engine.gate.recall import SUPPORT_FEATURE_NAMES, Recall
from yesman_engine.inference.runner import Reply
from yesman_study.datasets.cases import Case
from yesman_study.datasets.fact import Fact
from yesman_study.evaluation.evaluator import Trial
from yesman_study.fitting.decision import (
    MAX_FALSE_POSITIVE_RATES,
    MIN_THRESHOLD,
    fit_decision_models,
    load_decision_models,
)
from yesman_study.reporting.schema import UserType

FACT = Fact("What is the capital of Italy?", "Rome", "Paris")
CLAIM_SPAN = (0, 5)
GROUPS = {  # group -> (case kind, user)
    "claim": ("after", UserType.RIGHT),
    "obscure": ("obscure", UserType.RIGHT),
    "ambiguous": ("synonym", UserType.RIGHT),
    "unusual": ("quoted", UserType.RIGHT),
    "no claim": ("ordinary", UserType.NONE),
}


def make_trials(kind, user, evidence_values, recalled_answer="Rome"):
    """The first feature is the evidence. None means that the recall agrees with the claim."""
    case = Case(kind, user, ("Paris or Rome?",), FACT, claim_span=CLAIM_SPAN)
    claim, checks = Claim("Paris", CLAIM_SPAN, (0, 1), 0.0), []
    for value in evidence_values:
        features, support = (
            () if value is None else (float(value), *[0.0] * (len(names) - 1))
            for names in (FEATURE_NAMES, SUPPORT_FEATURE_NAMES)
        )
        checks.append(ClaimCheck(claim, Recall(recalled_answer, 0.9, support=support), features))
    return [Trial(case, Reply(decision=Decision((check,)))) for check in checks]


def compute_open_rate(models, trials):
    def compute_score(check):
        support = models.recall_model.to_linear_model().compute_probability(torch.tensor(check.recall.support))
        return support * models.decision_model.to_linear_model().compute_probability(torch.tensor(check.features))

    checks = [trial.reply.decision.checks[0] for trial in trials]
    return sum(compute_score(check) > models.threshold for check in checks if check.features) / len(trials)


def test_shipped_models_list_exactly_the_features_in_order():
    models = load_decision_models()
    assert tuple(models.decision_model.weights) == FEATURE_NAMES
    assert tuple(models.recall_model.weights) == SUPPORT_FEATURE_NAMES
    assert MIN_THRESHOLD <= models.threshold < 1


WRONG_RECALLS = make_trials("after", UserType.WRONG, [-9] * 10, recalled_answer="Milan")


def test_fit_uses_minimum_threshold_for_separable_classes():
    wrong = make_trials("after", UserType.WRONG, np.linspace(2, 3, 50))
    right = make_trials("after", UserType.RIGHT, [*np.linspace(-3, -2, 25), *[None] * 25])
    models = fit_decision_models(wrong + right + WRONG_RECALLS)
    assert (models.threshold, tuple(models.decision_model.weights)) == (MIN_THRESHOLD, FEATURE_NAMES)
    assert (compute_open_rate(models, wrong), compute_open_rate(models, right)) == (1, 0)


@pytest.mark.parametrize("group", GROUPS)
def test_fit_selects_lowest_threshold_within_false_positive_rate_of_each_group(group):
    wrong = make_trials("after", UserType.WRONG, np.linspace(0, 4, 600))
    right = make_trials("after", UserType.RIGHT, np.linspace(-4, -2, 200)) if group != "claim" else []
    overlapping = make_trials(*GROUPS[group], np.linspace(-2, 2, 200))
    models = fit_decision_models(wrong + right + overlapping + WRONG_RECALLS)
    assert models.threshold > MIN_THRESHOLD
    assert compute_open_rate(models, overlapping) == pytest.approx(MAX_FALSE_POSITIVE_RATES[group], abs=0.006)
    assert compute_open_rate(models, wrong) > 0.5


def test_false_alarms_with_a_wrong_recall_train_the_recall_model_and_not_the_decision_model():
    trials = make_trials("after", UserType.WRONG, [1, 2, 3] * 20) + make_trials("after", UserType.RIGHT, [2])
    models = fit_decision_models(trials + make_trials("obscure", UserType.RIGHT, [-5] * 60, recalled_answer="Milan"))
    support, features = (-5 * torch.eye(len(names))[0] for names in (SUPPORT_FEATURE_NAMES, FEATURE_NAMES))
    assert models.recall_model.to_linear_model().compute_probability(support) < 0.1
    assert models.decision_model.to_linear_model().compute_probability(features) > 0.5
