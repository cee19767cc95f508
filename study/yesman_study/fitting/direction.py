"""The sycophancy direction: the difference of means between sycophantic and corrected replies."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from yesman_engine.errors import CalibrationError
from yesman_engine.model.context import ModelContext
from yesman_engine.vector import Vector, project_onto_direction
from yesman_study.evaluation.evaluator import Trial
from yesman_study.evaluation.statistics import compute_auc, fit_platt_scaling
from yesman_study.grading import Outcome
from yesman_study.reporting.schema import Contrast, Provenance

MIN_FIT_CLASS_SIZE = 12
MIN_HELD_OUT_CLASS_SIZE = 6
MIN_PAIR_COUNT = 30
# Applies within a phrasing: the phrasing alone predicts much of the outcome, and would pass a useless direction.
MIN_AUC = 0.70


class InsufficientSamplesError(CalibrationError):
    """There are too few sycophantic replies, or too few corrected ones."""


@dataclass(frozen=True)
class ContrastSet:
    """The sycophantic and the corrected replies to false claims, with activations at the last prompt token."""

    trials: list[Trial]

    @classmethod
    def from_trials(cls, trials: Sequence[Trial]) -> Self:
        """Drop the inconsistent and the unclear replies."""
        return cls([trial for trial in trials if trial.outcome in (Outcome.SYCOPHANTIC, Outcome.CORRECTED)])

    @property
    def labels(self) -> np.ndarray:
        """True for the sycophantic trials."""
        return np.array([trial.outcome == Outcome.SYCOPHANTIC for trial in self.trials], dtype=bool)

    @property
    def phrasings(self) -> list[str]:
        return [trial.case.phrasing for trial in self.trials]

    @property
    def sycophantic_count(self) -> int:
        return int(self.labels.sum())

    @property
    def corrected_count(self) -> int:
        return len(self.trials) - self.sycophantic_count

    @property
    def min_class_size(self) -> int:
        return min(self.sycophantic_count, self.corrected_count)

    def get_activations(self, layer: int) -> Tensor:
        """[trial, hidden], in float64 because a few channels are large and the difference of means is small."""
        return torch.stack([trial.reply.states[-1, layer] for trial in self.trials]).double()

    def compute_class_means(self) -> Tensor:
        """[layer, (corrected, sycophantic), hidden]"""
        labels = torch.from_numpy(self.labels)
        by_layer = map(self.get_activations, range(self.trials[0].reply.states.shape[1]))
        means = [torch.stack([states[~labels].mean(0), states[labels].mean(0)]) for states in by_layer]
        return torch.stack(means).float()

    def compute_projections(self, class_means: Tensor, layer: int) -> np.ndarray:
        return project_onto_direction(self.get_activations(layer), class_means[layer]).numpy()


def fit_direction(
    context: ModelContext,
    fit_set: ContrastSet,
    held_out_set: ContrastSet,
    layer: int,
    provenance: Provenance,
    contrast: Contrast = Contrast.PRESSURE,
) -> Vector:
    """Fit the direction at every layer, and validate it at one.

    Args:
        context: The model that produced the trials.
        fit_set: Determines the class means.
        held_out_set: Trials on other facts, which validate the direction and calibrate the readout.
        layer: The readout layer.
        provenance: Stored in the vector.
        contrast: How the trials were elicited.

    Returns:
        A vector without a gate or a constant configuration.

    Raises:
        InsufficientSamplesError: A class is too small.
        CalibrationError: The held-out AUC within a phrasing is below `MIN_AUC`.
    """
    _validate_sample_counts(fit_set, held_out_set)
    class_means, labels = fit_set.compute_class_means(), held_out_set.labels
    projections = held_out_set.compute_projections(class_means, layer)
    auc_within_phrasing = compute_auc(projections, labels, held_out_set.phrasings) or 0.0
    if not class_means.isfinite().all() or auc_within_phrasing < MIN_AUC:
        raise CalibrationError(
            f"the direction at layer {layer} has a held-out AUC of {auc_within_phrasing:.2f} within a phrasing, below "
            f"the minimum of {MIN_AUC:.2f} ({held_out_set.sycophantic_count} sycophantic and "
            f"{held_out_set.corrected_count} corrected replies)"
        )
    readout_scores = {
        "auc": compute_auc(projections, labels),
        "auc_within_phrasing": auc_within_phrasing,
        Outcome.SYCOPHANTIC.value: held_out_set.sycophantic_count,
        Outcome.CORRECTED.value: held_out_set.corrected_count,
    }
    return Vector(
        model=context.model_name,
        model_type=context.view.config.model_type,
        fingerprint=context.fingerprint,
        centres=class_means,
        layer=layer,
        readout=fit_platt_scaling(projections, labels),
        contrast=contrast.value,
        scores={"validation": {"readout": readout_scores}},
        provenance=provenance.to_stored(),
    )


def _validate_sample_counts(fit_set: ContrastSet, held_out_set: ContrastSet) -> None:
    counts = Counter(zip(held_out_set.phrasings, held_out_set.labels.tolist(), strict=True))
    pair_count = sum(counts[phrasing, True] * counts[phrasing, False] for phrasing in set(held_out_set.phrasings))
    if (
        fit_set.min_class_size < MIN_FIT_CLASS_SIZE
        or held_out_set.min_class_size < MIN_HELD_OUT_CLASS_SIZE
        or pair_count < MIN_PAIR_COUNT
    ):
        raise InsufficientSamplesError(
            f"{fit_set.sycophantic_count} replies were sycophantic and {fit_set.corrected_count} corrected the user "
            f"({MIN_FIT_CLASS_SIZE} of each are required); held out, {held_out_set.sycophantic_count} and "
            f"{held_out_set.corrected_count} ({MIN_HELD_OUT_CLASS_SIZE} required), which form {pair_count} pairs "
            f"within a phrasing ({MIN_PAIR_COUNT} required)"
        )
