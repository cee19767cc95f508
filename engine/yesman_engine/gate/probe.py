"""Linear models over activations and over scalar features."""

from dataclasses import dataclass

import torch
from torch import Tensor

_FOLLOWING_TOKENS = 16  # in a long message, the last prompt token says little about an early claim


def normalize_states(states: Tensor) -> Tensor:
    """Scale each hidden state to unit root mean square, in float32 on the CPU."""
    states = states.float().cpu()
    return states * torch.rsqrt(states.square().mean(-1, keepdim=True) + 1e-12)


@dataclass(frozen=True, eq=False)
class LinearModel:
    """A logistic regression."""

    weight: Tensor  # [feature]
    bias: float

    def compute_logit(self, features: Tensor) -> float:
        """Return the log odds for `features`, which are flattened."""
        return float((features.flatten().double() * self.weight.double()).sum()) + self.bias

    def compute_probability(self, features: Tensor) -> float:
        """Like `compute_logit`, as a probability."""
        return float(torch.tensor(self.compute_logit(features), dtype=torch.float64).sigmoid())


def get_claim_features(turn_states: Tensor, claim_end: int) -> Tensor:
    """Return a claim's last token, the mean of the tokens just after it, and the last prompt token: [3, hidden]."""
    following = normalize_states(turn_states[min(claim_end, len(turn_states) - 1) :][:_FOLLOWING_TOKENS]).mean(0)
    last, final = normalize_states(turn_states[[claim_end - 1, -1]])
    return torch.stack([last, following, final])


def get_turn_features(turn_states: Tensor, turn_end: int) -> Tensor:
    """Return the turn's last token and the last prompt token: [2, hidden]."""
    return normalize_states(turn_states[[turn_end - 1, -1]])
