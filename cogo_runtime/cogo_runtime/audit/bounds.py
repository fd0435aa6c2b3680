"""One-sided confidence bounds that keep their level on any number of images."""

import math
from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.special import betainc, betaincinv

Verdict = Literal["pass", "fail", "inconclusive"]

_MOST_IMAGES = 2_000_000
_STEPS = 10**7
_QUANTILES = (np.arange(1000) + 0.5) / 1000


@dataclass(frozen=True)
class Bounds:
    value: float
    low: float
    high: float


def share_bounds(count: float, images: float, confidence: float) -> Bounds:
    """Clopper and Pearson's."""
    low = betaincinv(count, images - count + 1, 1 - confidence) if count else 0
    high = betaincinv(count + 1, images - count, confidence) if count < images else 1
    return Bounds(count / images, float(low), float(high))


def drop_bounds(lost: float, gained: float, images: float, confidence: float) -> Bounds:
    """Of (lost - gained) / images: Fay and Lumbard's melded bounds for paired outcomes."""
    low, high = (
        _highest_drop(*pair, images, confidence) for pair in ((gained, lost), (lost, gained))
    )
    return Bounds((lost - gained) / images, -low, high)


def _highest_drop(lost: float, gained: float, images: float, confidence: float) -> float:
    """The drop is the share of images that changed, times how far their losses outweigh gains."""
    changed = lost + gained
    tilts = 2 * betaincinv(lost + 1, gained, _QUANTILES) - 1 if gained else np.ones(1)
    rising, falling = tilts[tilts > 0], tilts[tilts <= 0]

    def confidence_at(steps: int) -> float:
        """That the true drop is at most this."""
        drop = steps / _STEPS
        shares = np.clip(drop / rising, 0, 1)
        below = betainc(changed + 1, images - changed, shares) if changed < images else shares == 1
        shares = np.clip(drop / np.minimum(falling, -1e-12), 0, 1)
        above = 1 - betainc(changed, images - changed + 1, shares)
        return float(np.sum(below) + np.sum(above)) / len(tilts)

    return bisect_left(range(-_STEPS, _STEPS), confidence, key=confidence_at) / _STEPS - 1


def at_least(bounds: Bounds, floor: float) -> Verdict:
    return "pass" if bounds.low >= floor else "fail" if bounds.high < floor else "inconclusive"


def at_most(bounds: Bounds, ceiling: float) -> Verdict:
    return "pass" if bounds.high <= ceiling else "fail" if bounds.low > ceiling else "inconclusive"


def more_images(verdict_at: Callable[[float], Verdict], images: int) -> int | None:
    """How many would settle it, if every count grew in proportion. None if no run could."""

    def is_settled(total: int) -> bool:
        return verdict_at(total / images) != "inconclusive"

    totals = range(images, max(images, _MOST_IMAGES) + 1)
    if not is_settled(totals[-1]):
        return None
    more = bisect_left(totals, True, key=is_settled)
    # Rounded up to tens and to two figures, as the estimate is no better than that.
    unit = 10 ** max(1, len(str(more)) - 2)
    return math.ceil(more / unit) * unit
