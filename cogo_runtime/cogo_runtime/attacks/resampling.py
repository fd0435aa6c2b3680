"""Linear resampling, one axis at a time, with zeros outside the image."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

# A matrix's cost grows with the cube of the side, and beyond this a CPU gathers faster.
_LONGEST_BY_MATRIX = 512


class Reading(NamedTuple):
    """Where each output reads along an axis, as [image, sample, 1, output, 1], and how strongly."""

    position: Tensor
    weight: Tensor | float = 1.0


def share(position: Tensor, pixel: Tensor) -> Tensor:
    return (1 - (position - pixel).abs()).clamp_min(0)


def resampled(images: Tensor, vertical: Sequence[Reading], horizontal: Sequence[Reading]) -> Tensor:
    """An axis's readings are added up."""
    # On a GPU, a gather's gradient would be summed in no fixed order.
    if images.is_cuda or max(images.shape[-2:]) <= _LONGEST_BY_MATRIX:
        return _matrix(vertical) @ images @ _matrix(horizontal).mT
    return _gathered(_gathered(images, vertical, -2), horizontal, -1)


def _matrix(readings: Sequence[Reading]) -> Tensor:
    like = readings[0].position
    pixels = torch.arange(like.shape[-2], dtype=like.dtype, device=like.device)
    first, *others = (weight * share(position, pixels) for position, weight in readings)
    return sum(others, first)


def _gathered(images: Tensor, readings: Sequence[Reading], axis: int) -> Tensor:
    result = None
    for position, weight in readings:
        for pixel in (position.floor(), position.floor() + 1):
            index = pixel.clamp(0, images.shape[axis] - 1)
            factor = (weight * share(position, pixel) * (index == pixel)).transpose(-2, axis)
            source, index = torch.broadcast_tensors(images, index.long().transpose(-2, axis))
            values = source.gather(axis, index)
            result = values * factor if result is None else result.addcmul_(values, factor)
    assert result is not None
    return result
