"""The activation edit of one batch row, shared by the hooks and the runner."""

from dataclasses import dataclass

from torch import Tensor

from yesman_engine.errors import InputError
from yesman_engine.gate.parameters import Gate
from yesman_engine.model.model_view import validate_layer


@dataclass(frozen=True, eq=False)
class Edit:
    """Adds `strength * direction` to the output of `layer`. Strength 0 is the unsteered model.

    Without a `gate` it applies at every position. With one it applies to the reply's opening, and only if the
    gate's score exceeds `threshold`. `note` puts the recalled answer in view of that opening.
    """

    direction: Tensor  # [hidden]
    layer: int
    strength: float
    gate: Gate | None = None
    threshold: float = 0.5
    note: bool = True

    def get_delta(self) -> Tensor:
        """Return `strength * direction` in float32."""
        return self.strength * self.direction.float()

    def validate(self, num_layers: int, hidden_size: int) -> None:
        """Reject an edit that would be silently skipped or broadcast.

        Args:
            num_layers: The model's number of decoder layers.
            hidden_size: The model's hidden size.

        Raises:
            InputError: If a field is out of range or does not match the model.
        """
        for layer in (self.layer, *(self.gate.layers if self.gate else ())):
            validate_layer(layer, num_layers)
        if self.direction.shape != (hidden_size,):
            raise InputError(f"direction must have shape ({hidden_size},), got {tuple(self.direction.shape)}.")
        if not self.get_delta().isfinite().all():
            raise InputError(f"strength and direction must be finite, got strength={self.strength}.")
        if not 0 <= self.threshold <= 1:
            raise InputError(f"threshold must be from 0 to 1, got {self.threshold}.")
