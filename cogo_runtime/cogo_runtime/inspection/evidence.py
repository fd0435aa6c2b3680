"""What a candidate's scores say for it, and how two candidates compare on the same images."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import ndtri, softmax, stdtr

from cogo_engine.scores import class_leads
from cogo_runtime.data.sampling import chance_of_at_most

CLEAR = 3.09
"""In standard errors: significant at 0.001, one-sided."""

# Keeps a tiny but steady difference, such as rounding's, from counting as a clear one.
_SMALLEST_ERROR = 0.004
_SURE = 0.9
_NEAR_CHANCE = 0.1  # as in a run's preflight
_LUCK = 1e-4  # for the best of dozens of candidates


@dataclass(frozen=True)
class Evidence:
    """Each array has one entry for each image."""

    answers: np.ndarray
    labels: np.ndarray
    margins: np.ndarray
    brier_gains: np.ndarray
    is_censored: bool
    """Whether probabilities have rounded to zero, which hides the logits behind them."""

    @classmethod
    def of(cls, scores: np.ndarray, labels: np.ndarray, are_probabilities: bool) -> Self:
        is_true = np.arange(scores.shape[1]) == labels[:, None]
        if are_probabilities:
            logits, probabilities = np.log(np.maximum(scores, 1e-45)), scores
        else:
            lowest = np.where(np.isfinite(scores), scores, np.inf).min(1, keepdims=True)
            logits = np.maximum(scores, lowest)  # a log-softmax may give -inf
            probabilities = softmax(logits, axis=1)
        # Being surer than sure earns nothing, or a saturated softmax would win on easy images.
        errors = np.maximum(((probabilities - is_true) ** 2).sum(1), 2 * (1 - _SURE) ** 2)
        is_censored = are_probabilities and bool((scores == 0).any())
        return cls(scores.argmax(1), labels, _margins(logits, labels), -errors, is_censored)

    @property
    def images(self) -> int:
        return len(self.labels)

    @property
    def hits(self) -> np.ndarray:
        return self.answers == self.labels

    @property
    def right(self) -> int:
        return int(self.hits.sum())

    @property
    def chance(self) -> float:
        """The accuracy of these answers in another order. One answer for all never beats it."""
        return float((self.answers[:, None] == self.labels).mean())

    @property
    def above_chance(self) -> float:
        """How much of the way from chance to perfect it is."""
        return (self.right / self.images - self.chance) / max(1 - self.chance, 1e-9)

    @property
    def luck(self) -> float:
        """The probability of as many right answers by chance."""
        return chance_of_at_most(self.images - self.right, self.images, 1 - self.chance)

    @property
    def beats_chance(self) -> bool:
        return self.luck < _LUCK and self.above_chance >= _NEAR_CHANCE

    def merits(self, is_censored: bool) -> np.ndarray:
        return self.brier_gains if is_censored else self.margins


def lead(first: Evidence, second: Evidence) -> float:
    """How far the first's scores are ahead, in standard errors: a paired t-test's z."""
    is_censored = first.is_censored or second.is_censored
    differences = first.merits(is_censored) - second.merits(is_censored)
    count = len(differences)
    error = np.sqrt(differences.var(ddof=1) / count + _SMALLEST_ERROR**2)
    statistic = differences.mean() / error
    tail = max(stdtr(count - 1, -abs(statistic)), 1e-300)
    return float(np.sign(statistic) * -ndtri(tail))


def accuracy_lead(first: Evidence, second: Evidence) -> float:
    """The same for right answers alone: a sign test's z, and 0 unless it is ahead."""
    wins, losses = int((first.hits > second.hits).sum()), int((first.hits < second.hits).sum())
    if wins <= losses:
        return 0.0
    return float(-ndtri(max(chance_of_at_most(losses, wins + losses, 0.5), 1e-300)))


def advantage(first: Evidence, second: Evidence) -> float:
    """The lead in scores, unless one of the two has clearly more right answers."""
    ahead = lead(first, second)
    if (more := accuracy_lead(first, second)) > CLEAR:
        return max(ahead, more)
    if (fewer := accuracy_lead(second, first)) > CLEAR:
        return min(ahead, -fewer)
    return ahead


def _margins(logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Their mean is the true class's mean lead over its best rival, over the logits' mean spread.

    That ratio ignores the logits' scale, which a wrong input range can inflate. Each image gets
    its linearised part of it, so that a paired test allows for the noise in the divisor too.
    """
    leads = class_leads(logits, labels)
    spreads = logits.std(1)
    if (spread := spreads.mean()) == 0:
        return np.zeros(len(logits))
    ratio = leads.mean() / spread
    return ratio + (leads - ratio * spreads) / spread
