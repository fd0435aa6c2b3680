"""Confidence intervals."""

import math
from statistics import NormalDist

_Z_95 = NormalDist().inv_cdf(0.975)


def wilson_interval(successes: int, trials: int) -> tuple[float, float]:
    """The 95% score interval, which stays honest near 0 and 1 and on few images."""
    squared = _Z_95**2
    centre = (successes + squared / 2) / (trials + squared)
    variance = successes * (trials - successes) / trials + squared / 4
    half_width = _Z_95 * math.sqrt(variance) / (trials + squared)
    low = 0.0 if successes == 0 else centre - half_width
    high = 1.0 if successes == trials else centre + half_width
    return low, high
