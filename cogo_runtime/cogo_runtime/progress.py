"""Progress bars, on stderr."""

import sys
from typing import NoReturn

from tqdm import tqdm


def progress_bar(description: str, total: int, unit: str, shown: bool) -> "tqdm[NoReturn]":
    """Appears once work has lasted a while, and redraws rarely when stderr is a log file."""
    on_terminal = sys.stderr.isatty()
    return tqdm(
        desc=description,
        total=total,
        unit=unit,
        disable=not shown,
        delay=1 if on_terminal else 5,
        mininterval=0.2 if on_terminal else 10,
        maxinterval=30,
        smoothing=0.3,
    )
