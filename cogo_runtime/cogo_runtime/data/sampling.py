"""Choosing a sample, and judging a count in it."""

from collections.abc import Sequence

import numpy as np


def spread[Item](items: Sequence[Item], count: int) -> list[Item]:
    """At most `count` items, evenly spaced from the first to the last."""
    places = np.linspace(0, len(items) - 1, min(count, len(items)))
    return [items[round(place)] for place in places]


def chance_of_at_most(successes: int, trials: int, rate: float) -> float:
    from scipy.special import bdtr  # slow to import, and a resumed run needs none

    return float(bdtr(successes, trials, rate))
