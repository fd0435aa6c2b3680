"""A linear head by ridge regression, whose leave-one-out scores come without refitting."""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from scipy.optimize import minimize_scalar
from torch import Tensor

# In units of the features' mean variance along one axis. Strongest first.
_STRENGTHS = [10 ** (exponent / 2) for exponent in range(4, -7, -1)]
_FOLDS = 5
_SMOOTHING = 0.1
_ABSENT_LOGIT = -10.0


class Head(NamedTuple):
    weight: Tensor
    bias: Tensor
    strength: float

    def logits(self, features: Tensor) -> Tensor:
        return F.linear(features.to(self.weight.dtype), self.weight, self.bias)


def fit_head(features: Tensor, labels: Tensor, classes: int) -> Head:
    """Every class weighs the same, however many images it has. One with none never wins."""
    present, labels = labels.unique(return_inverse=True)
    ridge = Ridge(features, labels)
    strength = _choose_strength(ridge)
    weight, bias = ridge.solve(strength)
    scale = _logit_scale(ridge.left_out_scores(strength), labels)
    head = Head(
        torch.zeros(classes, features.shape[1]), torch.full([classes], _ABSENT_LOGIT), strength
    )
    head.weight[present], head.bias[present] = (scale * weight).float(), (scale * bias).float()
    return head


def held_out_predictions(features: Tensor, labels: Tensor, classes: int) -> Tensor:
    """Each image's class by a head that saw it neither in fitting nor in choosing a strength."""
    folds, predictions = torch.empty_like(labels), torch.empty_like(labels)
    for label in labels.unique():
        # Neighbours share a fold, since files next to each other are often near copies.
        count = int((labels == label).sum())
        folds[labels == label] = (torch.arange(count) * _FOLDS // count + label) % _FOLDS
    for fold in folds.unique():
        held = folds == fold
        head = fit_head(features[~held], labels[~held], classes)
        predictions[held] = head.logits(features[held]).argmax(1)
    return predictions


class Ridge:
    """Regresses one-hot rows on the features. Each image's scores sum to zero."""

    def __init__(self, features: Tensor, labels: Tensor) -> None:
        counts = labels.bincount().double()
        self.shares = 1 / (counts[labels] * len(counts))
        self.targets = F.one_hot(labels).double() - 1 / len(counts)
        self._mean = self.shares @ features.double()
        centred = features.double() - self._mean
        variances, self._axes = torch.linalg.eigh(centred.T @ (self.shares[:, None] * centred))
        self._variances = variances.clamp_min(0)
        self.unit = max(float(self._variances.mean()), 1e-12)
        self._rotated = centred @ self._axes
        self._covariances = self._rotated.T @ (self.shares[:, None] * self.targets)

    def solve(self, strength: float) -> tuple[Tensor, Tensor]:
        weight = (self._axes @ (self._shrinkage(strength)[:, None] * self._covariances)).T
        return weight, -weight @ self._mean

    def left_out_scores(self, strength: float) -> Tensor:
        shrinkage = self._shrinkage(strength)
        fitted = self._rotated @ (shrinkage[:, None] * self._covariances)
        leverage = self.shares * (1 + self._rotated.square() @ shrinkage)
        return self.targets - (self.targets - fitted) / (1 - leverage[:, None])

    def _shrinkage(self, strength: float) -> Tensor:
        return 1 / (self._variances + strength * self.unit)


def _choose_strength(ridge: Ridge) -> float:
    """The strongest within a standard error of the best, which leans least on faint features."""
    errors = torch.stack(
        [(ridge.left_out_scores(each) - ridge.targets).square().sum(1) for each in _STRENGTHS]
    )
    means = errors @ ridge.shares
    best = means.argmin()
    standard_error = ((errors[best] - means[best]) * ridge.shares).norm()
    return _STRENGTHS[int((means <= means[best] + standard_error).nonzero()[0])]


def _logit_scale(left_out_scores: Tensor, labels: Tensor) -> float:
    """Calibrated to smoothed labels, or an easy task would saturate the attack's softmax."""

    def loss(log_scale: float) -> float:
        logits = math.exp(log_scale) * left_out_scores
        return float(F.cross_entropy(logits, labels, label_smoothing=_SMOOTHING))

    return math.exp(minimize_scalar(loss, bounds=(0, 7), method="bounded").x)
