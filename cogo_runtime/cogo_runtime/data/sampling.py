"""Choosing a few of many."""

from collections.abc import Sequence

import numpy as np


def spread[Item](items: Sequence[Item], count: int) -> list[Item]:
    """At most `count` items, evenly spaced from the first to the last."""
    places = np.linspace(0, len(items) - 1, min(count, len(items)))
    return [items[round(place)] for place in places]
