"""Confidence intervals and paired tests.

Outcomes are boolean arrays [target, image]: `eligible` says where an attack could succeed and
`success` where it did. Images are independent draws. Targets are not, as they share the images.
"""

import math
from statistics import NormalDist, fmean, harmonic_mean
from typing import NamedTuple

import numpy as np

from cogo_runtime.data.sampling import chance_of_at_most

_Z_95 = NormalDist().inv_cdf(0.975)
# The sign-flip test counts every flip up to this many images, each weighed in this many steps.
_EXACT_IMAGES, _WEIGHT_STEPS = 300, 32


class Estimate(NamedTuple):
    """A value and its 95% interval."""

    value: float
    low: float
    high: float


def wilson_interval(successes: float, trials: float) -> tuple[float, float]:
    """The 95% score interval, which stays honest near 0 and 1 and on few images."""
    squared = _Z_95**2
    centre = (successes + squared / 2) / (trials + squared)
    variance = successes * (trials - successes) / trials + squared / 4
    half_width = _Z_95 * math.sqrt(variance) / (trials + squared)
    low = 0.0 if successes == 0 else centre - half_width
    high = 1.0 if successes == trials else centre + half_width
    return low, high


def mean_rate(success: np.ndarray, eligible: np.ndarray) -> Estimate:
    """The targets' mean rate, with Wilson's interval for as many images as would vary as much."""
    mean, variance = _mean_and_variance(success, eligible)
    images = harmonic_mean(eligible.sum(1).tolist())
    # One more image, on which all targets agree, keeps a few lone successes from looking precise.
    effective = (mean * (1 - mean) + 1 / images) / (variance + 1 / images**2)
    effective = min(effective, images * len(success))
    return Estimate(mean, *wilson_interval(mean * effective, effective))


def paired_difference(first: np.ndarray, second: np.ndarray, eligible: np.ndarray) -> Estimate:
    """The first attack's mean rate minus the second's. For one target, Bonett-Price's interval."""
    change = first.astype(np.int8) - second
    # Two more images, one won by each attack, give a width where the attacks seldom differ. In
    # simulation the usual margin covers too little and all targets too much, so theirs is between.
    margins = np.abs(change.mean(0))
    margin = (1 + margins[margins > 0].mean()) / 2 if margins.any() else 1.0
    added = np.tile([margin, -margin], (len(change), 1))
    centre, variance = _mean_and_variance(
        np.hstack([change, added]), np.hstack([eligible, added != 0])
    )
    half_width = _Z_95 * math.sqrt(variance)
    difference = fmean(change.sum(1) / eligible.sum(1))
    return Estimate(difference, max(centre - half_width, -1.0), min(centre + half_width, 1.0))


def paired_p_value(first: np.ndarray, second: np.ndarray, eligible: np.ndarray) -> float:
    """The two-sided sign-flip test over images. For one target it is McNemar's exact test."""
    gains = (1 / eligible.sum(1)) @ (first.astype(np.int8) - second)
    gains = gains[np.abs(gains) > 1e-12]
    if not len(gains):
        return 1.0
    if np.ptp(np.abs(gains)) < 1e-12:
        tail = chance_of_at_most(min((gains > 0).sum(), (gains < 0).sum()), len(gains), 0.5)
    elif len(gains) <= _EXACT_IMAGES:
        tail = _sign_flip_tail(np.rint(gains * _WEIGHT_STEPS / np.abs(gains).max()).astype(int))
    else:
        tail = math.erfc(abs(gains.sum()) / math.sqrt(2 * (gains @ gains))) / 2
    return min(1.0, 2 * float(tail))


def _mean_and_variance(values: np.ndarray, eligible: np.ndarray) -> tuple[float, float]:
    """The variance sums each image's whole effect on the mean, over all targets at once."""
    counts = eligible.sum(1)
    rates = values.sum(1) / counts
    effects = ((1 / counts) @ values - (rates / counts) @ eligible) / len(counts)
    return fmean(rates), float(effects @ effects)


def _sign_flip_tail(gains: np.ndarray) -> float:
    """The chance that random signs leave one side no more weight than the lighter side has."""
    weights = np.abs(gains[gains != 0]).tolist()
    subsets = np.zeros(min(gains[gains > 0].sum(), -gains[gains < 0].sum()) + 1)
    subsets[0] = 1
    for weight in weights:
        subsets[weight:] += subsets[:-weight]
    return subsets.sum() / 2.0 ** len(weights)
