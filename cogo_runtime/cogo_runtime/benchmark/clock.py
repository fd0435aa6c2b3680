"""Times a call and watches its memory."""

import statistics
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from time import perf_counter
from typing import Self

import psutil
import torch


@dataclass(frozen=True)
class Spread:
    """Over the repeats."""

    median: float
    low: float
    high: float

    @classmethod
    def of(cls, values: Sequence[float]) -> Self:
        return cls(statistics.median(values), min(values), max(values))


def timed(call: Callable[[], object], device: torch.device) -> float:
    """Seconds until the device has finished too."""
    start = perf_counter()
    call()
    if device.type == "cuda":
        torch.cuda.synchronize(device)
    return perf_counter() - start


def timed_for(call: Callable[[], object], device: torch.device, seconds: float) -> list[float]:
    """Each call's time: one call, and more until `seconds` have passed."""
    end, times = perf_counter() + seconds, [timed(call, device)]
    while perf_counter() < end:
        times.append(timed(call, device))
    return times


@dataclass
class Peak:
    megabytes: float = 0


@contextmanager
def peak_memory(device: torch.device) -> Iterator[Peak]:
    """Of the process, or all that is in use on the GPU. Polled, so keep timed work out of it."""
    peak, done, process = Peak(), threading.Event(), psutil.Process()

    def look() -> None:
        if device.type == "cuda":
            free, total = torch.cuda.mem_get_info(device)
        used = total - free if device.type == "cuda" else process.memory_info().rss
        peak.megabytes = max(peak.megabytes, used / 1e6)

    def watch() -> None:
        while not done.wait(0.01):
            look()

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield peak
        look()
    finally:
        done.set()
        watcher.join()
