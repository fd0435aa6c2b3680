"""The L-infinity budget, in whole grey levels because 8-bit images are what gets scored."""

import logging
import math

from cogo_engine.errors import CogoError
from cogo_runtime.settings import Number, Settings

log = logging.getLogger("cogo")


class _Budget(Settings):
    eps: Number


def budget_levels(eps: str | float) -> int:
    """`8/255` or `0.03` to the largest number of grey levels that stays within it."""
    share = _Budget.parse({"eps": eps}, "The budget").eps
    if not 0 <= share < 1:
        levels = share if 1 <= share < 255 else 8
        raise CogoError(
            f"eps {eps} is out of range: it is a share of the pixel range, from 0 to below 1. "
            f"For {levels:g} grey levels, write {levels:g}/255."
        )
    # The slack lets 0.0313, which is 8/255 cut to four places, mean 8 levels.
    levels = math.floor(share * 255 + 0.03)
    if share > 0 and levels == 0:
        raise CogoError(
            f"eps {eps} is below one grey level, so no 8-bit image could change. Use 1/255 or more."
        )
    if share * 255 - levels > 0.03:
        log.warning("eps %s allows %d whole grey levels, so it is %d/255", eps, levels, levels)
    return levels
