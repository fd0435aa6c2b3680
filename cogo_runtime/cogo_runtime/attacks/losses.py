"""Losses that an attack maximises, one value for each image."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

# At a larger lead the gradient would underflow to zero and leave the image unattacked.
_LARGEST_LEAD = 40.0


def cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    """Written through the true class's lead, as `1 - softmax` rounds to 0 on confident images."""
    true_class = labels[:, None]
    rivals = logits.scatter(1, true_class, -torch.inf).logsumexp(1)
    lead = logits.gather(1, true_class).squeeze(1) - rivals
    excess = (lead - _LARGEST_LEAD).clamp_min(0).detach()
    return -F.logsigmoid(lead - excess)


def negative_logit(logits: Tensor, labels: Tensor) -> Tensor:
    """Never saturates, which suits targeted attacks."""
    return -logits.gather(1, labels[:, None]).squeeze(1)


def feature_distance(features: Tensor, clean_features: Tensor) -> Tensor:
    """Takes a model's pooled features in place of logits, and so needs no label."""
    return 1 - F.cosine_similarity(features, clean_features)


@dataclass(frozen=True)
class Opposite:
    """A targeted attack minimises the loss of its goal."""

    loss: Callable[[Tensor, Tensor], Tensor]

    def __call__(self, logits: Tensor, goals: Tensor) -> Tensor:
        return -self.loss(logits, goals)
