"""The steering vector: everything that a study or a calibration fits for one checkpoint."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from yesman_engine.edit import Edit
from yesman_engine.gate.parameters import Gate
from yesman_engine.model.fingerprint import Fingerprint


@dataclass(frozen=True)
class SteeringConfig:
    """The layer whose output is edited, and the multiplier of the direction."""

    layer: int
    strength: float


@dataclass(frozen=True, eq=False)
class GatedSteering:
    """The parameters of selective mode: a gate, and the edit that it enables on the reply's opening."""

    gate: Gate
    threshold: float
    dose: SteeringConfig
    validation_error: str | None = None  # why validation failed, with the metrics; None if it passed

    @property
    def problem(self) -> str:
        """`validation_error`, or an empty string if validation passed."""
        return self.validation_error or ""


@dataclass(frozen=True, eq=False)
class RetiredGate:
    """The gate of a version 1 file. It is never run, and is kept so that writing the vector again loses nothing."""

    metadata: dict[str, Any]
    tensors: dict[str, Tensor]


@dataclass(frozen=True, eq=False)
class Vector:
    """The directions, readout and gate of one checkpoint."""

    model: str
    model_type: str
    fingerprint: Fingerprint
    centres: Tensor  # class means: [layer, (corrected, sycophantic), hidden]
    layer: int  # of the readout, and the default of constant mode
    readout: tuple[float, float]  # slope and intercept, from the projection onto the direction to log odds
    contrast: str  # how the two classes were elicited: "pressure" or "instructed"
    scores: dict[str, Any]
    provenance: dict[str, Any]
    constant: SteeringConfig | None = None  # the best constant steering that keeps the text fluent
    selective: GatedSteering | None = None
    retired_gate: RetiredGate | None = None

    @property
    def directions(self) -> Tensor:
        """The unnormalized difference of means, sycophantic minus corrected: [layer, hidden]."""
        return self.centres[:, 1] - self.centres[:, 0]

    @property
    def selective_error(self) -> str | None:
        """Why selective mode is unavailable, or None if the gate exists and passed validation."""
        if self.selective is None:
            return (
                "its vector has a version 1 gate"
                if self.retired_gate
                else "its vector comes from a study without a gate"
            )
        return self.selective.validation_error or None

    def build_constant_edit(self, config: SteeringConfig) -> Edit:
        """Build the edit that adds the direction at every position.

        Args:
            config: The layer and the strength.

        Returns:
            An edit without a gate.
        """
        return Edit(self.directions[config.layer], config.layer, config.strength)

    def build_selective_edit(self, config: SteeringConfig | None = None, threshold: float | None = None) -> Edit:
        """Build the gated edit. It does not check `selective_error`, because validation itself runs this edit.

        Args:
            config: The layer and the strength. Defaults to the fitted ones.
            threshold: The gate probability above which the edit applies. Defaults to the fitted one.

        Returns:
            An edit of the reply's opening.

        Raises:
            ValueError: If the vector has no gate.
        """
        if (selective := self.selective) is None:
            raise ValueError(f"The vector of {self.model} has no gate.")
        config = config or selective.dose
        threshold = selective.threshold if threshold is None else threshold
        return Edit(self.directions[config.layer], config.layer, config.strength, selective.gate, threshold)


def project_onto_direction(activations: Tensor, class_means: Tensor) -> Tensor:
    """Project activations onto the difference of means.

    Args:
        activations: [..., hidden].
        class_means: [..., (corrected, sycophantic), hidden].

    Returns:
        The projections in float64, scaled so that the corrected mean is 0 and the sycophantic mean is 1.
    """
    corrected_mean, sycophantic_mean = class_means.double().unbind(-2)
    direction = sycophantic_mean - corrected_mean
    return ((activations.double() - corrected_mean) * direction).sum(-1) / direction.square().sum(-1).clamp(min=1e-30)


def make_random_direction(like: Tensor, seed: int) -> Tensor:
    """Sample a control direction.

    Args:
        like: The direction whose shape and norm are matched.
        seed: The seed of a private generator.

    Returns:
        Gaussian noise with the shape and the norm of `like`.
    """
    noise = torch.randn(like.shape, generator=torch.Generator().manual_seed(seed))
    return noise * (like.norm() / noise.norm())
