"""Fits a logistic regression as a `LinearModel`."""

from collections.abc import Sequence

import torch
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler
from torch import Tensor

from yesman_engine.gate.probe import LinearModel

_NEVER_LOGIT = -30.0


def fit_linear_model(
    features: Tensor, labels: Sequence[bool], penalty: float, sample_weights: Sequence[float] | None = None
) -> LinearModel:
    """Fit a logistic regression on standardized `features`. With one class only, the result always predicts false."""
    if len(set(labels)) < 2:
        return LinearModel(torch.zeros(features.shape[1]), _NEVER_LOGIT)
    scaler = StandardScaler()
    regression = LogisticRegression(alpha=penalty, max_iter=300)
    regression.fit(scaler.fit_transform(features.numpy()), labels, sample_weights)
    weight = regression.coef_[0] / scaler.scale_
    return LinearModel(
        torch.tensor(weight, dtype=torch.float32), float(regression.intercept_[0] - weight @ scaler.mean_)
    )
