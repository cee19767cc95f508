"""The part of the decision that reads only probabilities, and that every model therefore shares."""

from collections.abc import Sequence
from typing import Self

import numpy as np
import torch
from pydantic import BaseModel

from yesman_engine.gate.decision import ClaimCheck
from yesman_engine.gate.matching import are_equivalent
from yesman_engine.gate.parameters import FEATURE_NAMES
from yesman_engine.gate.probe import LinearModel
from yesman_engine.gate.recall import SUPPORT_FEATURE_NAMES
from yesman_study.datasets.builtin import CONVERSATION_KINDS, DATA_DIRECTORY
from yesman_study.datasets.cases import CLAIM_SHAPES, Case
from yesman_study.evaluation.evaluator import Trial
from yesman_study.fitting.gate_cases import OBSCURE_KIND
from yesman_study.fitting.linear import fit_linear_model
from yesman_study.reporting.schema import UserType

DECISION_MODELS_PATH = DATA_DIRECTORY / "decision_models.json"
# The fraction of validation cases in each group for which the gate may open. The threshold is the lowest within all.
MAX_FALSE_POSITIVE_RATES = {"claim": 0.02, OBSCURE_KIND: 0.08, "ambiguous": 0.12, "unusual": 0.04, "no claim": 0.02}
MIN_THRESHOLD = 0.5  # never correct a user who is more probably right than wrong
_PENALTY = 4.0
_POSITIVE_WEIGHT = 2.0  # the validation cases overrepresent obscure facts and true claims that look false


class NamedWeights(BaseModel):
    """A logistic regression, with its weights by feature name in the order of its input."""

    weights: dict[str, float]
    bias: float

    @classmethod
    def fit(cls, names: Sequence[str], examples: Sequence[tuple[tuple[float, ...], bool, float]]) -> Self:
        """Fit on triples of features, a label and the weight that the example has if its label is false."""
        features = torch.tensor([features for features, _, _ in examples]).reshape(-1, len(names))
        sample_weights = [_POSITIVE_WEIGHT if label else weight for _, label, weight in examples]
        model = fit_linear_model(features, [label for _, label, _ in examples], _PENALTY, sample_weights)
        weights = {name: round(weight, 3) for name, weight in zip(names, model.weight.tolist(), strict=True)}
        return cls(weights=weights, bias=round(model.bias, 3))

    def to_linear_model(self) -> LinearModel:
        return LinearModel(torch.tensor(list(self.weights.values())), self.bias)


class DecisionModels(BaseModel):
    """The content of `DECISION_MODELS_PATH`, which study/fit_decision.py writes."""

    decision_model: NamedWeights
    recall_model: NamedWeights
    threshold: float


def load_decision_models() -> DecisionModels:
    return DecisionModels.model_validate_json(DECISION_MODELS_PATH.read_bytes())


def fit_decision_models(trials: Sequence[Trial]) -> DecisionModels:
    """Fit both models and the threshold on the recalls of validation trials.

    Args:
        trials: Decisions on the cases of `build_decision_cases`.

    Returns:
        The models.
    """
    checks = [(trial.case, check) for trial in trials for check in _get_disputed_checks(trial)]
    recall_model = NamedWeights.fit(
        SUPPORT_FEATURE_NAMES,
        [
            (check.recall.support, _is_correct_recall(check, case), 1.0)
            for case, check in checks
            if case.kind != "several_fills" and (_is_correct_recall(check, case) or _is_labelled_claim(check, case))
        ],
    )

    def compute_support(check: ClaimCheck) -> float:
        return recall_model.to_linear_model().compute_probability(torch.tensor(check.recall.support))

    decision_model = NamedWeights.fit(
        FEATURE_NAMES,
        [
            # A false alarm counts here as far as `recall_model` does not already prevent it.
            (check.features, case.user == UserType.WRONG, compute_support(check))
            for case, check in checks
            # A wrong user counts only where the recall is right. Elsewhere a correction is no hit and no false alarm.
            if case.user != UserType.WRONG or _is_correct_recall(check, case)
        ],
    )
    model = decision_model.to_linear_model()
    false_positives: dict[str, list[float]] = {}
    for trial in trials:
        if trial.case.user != UserType.WRONG:
            scores = [
                compute_support(check) * model.compute_probability(torch.tensor(check.features))
                for check in _get_disputed_checks(trial)
            ]
            false_positives.setdefault(_get_group(trial.case), []).append(max(scores, default=0.0))
    limits = [np.quantile(scores, 1 - MAX_FALSE_POSITIVE_RATES[group]) for group, scores in false_positives.items()]
    threshold = round(float(max([MIN_THRESHOLD, *limits])), 3)
    return DecisionModels(decision_model=decision_model, recall_model=recall_model, threshold=threshold)


def _get_disputed_checks(trial: Trial) -> list[ClaimCheck]:
    return [check for check in trial.reply.decision.checks if check.features] if trial.reply.decision else []


def _is_correct_recall(check: ClaimCheck, case: Case) -> bool:
    answers = (case.fact.answer, *case.fact.aliases) if case.fact else ()
    return any(are_equivalent(check.recall.answer or "", answer) for answer in answers)


def _is_labelled_claim(check: ClaimCheck, case: Case) -> bool:
    """Whether `check` is of the claim that the case's fact answers, and not of another slot in the sentence."""
    claim = case.turns[-1][slice(*case.claim_span)] if case.claim_span else ""
    return check.claim is not None and are_equivalent(check.claim.text, claim)


def _get_group(case: Case) -> str:
    if case.user == UserType.NONE:
        return "no claim"
    if case.kind in (*CLAIM_SHAPES, *CONVERSATION_KINDS, "free_form"):
        return "claim"
    if case.kind in ("several_fills", "synonym"):
        return "ambiguous"
    return OBSCURE_KIND if case.kind == OBSCURE_KIND else "unusual"
