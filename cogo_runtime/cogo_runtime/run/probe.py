"""Times a little of a run's work."""

from contextlib import suppress
from dataclasses import replace
from time import perf_counter

import torch
from torch import Tensor

from cogo_engine.errors import CogoError
from cogo_engine.target import Target
from cogo_runtime.attacks.loop import attack_images
from cogo_runtime.attacks.method import Attack
from cogo_runtime.surrogate.exported import AnySurrogate

_SECONDS = 0.5


class _TimedError(Exception):
    """Ends an attack once enough of it has been seen."""


def seconds_per_pass(
    attack: Attack, surrogate: AnySurrogate, image: Tensor, batch_size: int
) -> float:
    """Runs the real loop on a full batch of copies of `image`, for half a second or one pass."""
    images = image.repeat(max(1, batch_size // attack.samples), 1, 1, 1)
    labels = torch.zeros(len(images), dtype=torch.int64)
    passes, seconds, start = 0, 0.0, perf_counter()
    if surrogate.device.type == "cuda":  # the first call captures the step
        with suppress(CogoError):
            attack_images(replace(attack, steps=1), surrogate, images, labels, 8, 0, batch_size)
        start = perf_counter()

    def count(more: int) -> None:
        nonlocal passes, seconds
        if not more:
            return
        if surrogate.device.type == "cuda":
            torch.cuda.synchronize(surrogate.device)
        passes, seconds = passes + more, perf_counter() - start
        # Also at the last pass: the loop's own check may reject a stand-in's gradient.
        if seconds >= _SECONDS or passes >= len(images) * attack.gradient_passes:
            raise _TimedError

    with suppress(_TimedError):
        attack_images(attack, surrogate, images, labels, 8, 0, batch_size, count)
    return seconds / max(passes, 1)


def seconds_per_image(target: Target, image: Tensor, batch_size: int) -> float:
    images = image.repeat(batch_size, 1, 1, 1)
    start = perf_counter()
    target(images)
    return (perf_counter() - start) / batch_size
