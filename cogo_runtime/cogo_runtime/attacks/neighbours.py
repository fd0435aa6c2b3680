"""The views of MEF and OPS, which take the gradient at points around the image."""

import math
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from cogo_runtime.attacks.method import Stage, State, View
from cogo_runtime.attacks.randomness import random_uniform
from cogo_runtime.attacks.resampling import Reading, resampled
from cogo_runtime.attacks.views import resize_and_pad

_RADII = 6
_LONGEST = 4
# OPS's 31 operators are numbered: identity, 2 flips, 2 shifts, 9 turns, 7 divisors and 10 ratios.
_FLIPS, _SHIFTS, _TURNS, _DIVISORS, _RATIOS, _OPERATORS = 1, 3, 5, 14, 21, 31
_DEGREES = (5, -5, 15, -15, 45, -45, 90, -90, 180)


@dataclass(frozen=True)
class GuidedNeighbours(View):
    """MEF: a random point, moved along what its sample's earlier gradients were."""

    radius: float = 2.0
    guidance: float = 0.15
    memory_decay: float = 0.9
    stage = Stage.PERTURBATION

    def draw(self, generator: torch.Generator, samples: int, shape: torch.Size) -> Tensor:
        return random_uniform(generator, torch.Size((samples, *shape)))

    def __call__(self, images: Tensor, draws: Tensor, state: State) -> Tensor:
        return images + state.eps * (self.radius * draws + self.guidance * state.memory)


@dataclass(frozen=True)
class NoisyNeighbours(View):
    """OPS: the first sample is the image itself, and the others take turns among noisy copies."""

    neighbours: int = 30
    stage = Stage.PERTURBATION

    def draw(self, generator: torch.Generator, samples: int, shape: torch.Size) -> Tensor:
        count, device = min(self.neighbours, samples), generator.device
        radii = torch.randint(1, _RADII + 1, (count, 1, 1, 1), generator=generator, device=device)
        noise = radii / 2 * random_uniform(generator, torch.Size((count, *shape)))
        draws = noise[torch.arange(samples, device=device) % count]
        draws[0] = 0
        return draws

    def __call__(self, images: Tensor, draws: Tensor, state: State) -> Tensor:
        return images + state.eps * draws


@dataclass(frozen=True)
class RandomOperators(View):
    """OPS: two to four operators in a row, and none on the first sample."""

    def draw(self, generator: torch.Generator, samples: int, shape: torch.Size) -> Tensor:
        """[sample, place in the row]: the operator, and uniform numbers for size, top and left."""
        device = generator.device
        draws = torch.rand(samples, _LONGEST, 4, generator=generator, device=device)
        lengths = torch.randint(2, _LONGEST + 1, (samples, 1), generator=generator, device=device)
        lengths[0] = 0
        is_used = torch.arange(_LONGEST, device=device) < lengths
        draws[..., 0] = (draws[..., 0] * _OPERATORS).floor() * is_used
        return draws

    def __call__(self, images: Tensor, draws: Tensor, state: State) -> Tensor:
        # Every sample goes through every kind, mostly as an identity, so that shapes are static.
        images = images.expand(-1, draws.shape[1], -1, -1, -1)
        for place in draws.to(images.dtype).unbind(2):
            operator, size, top, left = place[..., None, None, None].unbind(2)
            vertical = _readings(operator, 0, images.shape[-2], size, top)
            horizontal = _readings(operator, 1, images.shape[-1], size, left)
            divides = (operator >= _DIVISORS) & (operator < _RATIOS)
            divisor = torch.where(divides, operator - _DIVISORS + 2, 1)
            vertical = [Reading(position, weight / divisor) for position, weight in vertical]
            images = resampled(_turned(images, operator), vertical, horizontal)
        return images


def _readings(
    operator: Tensor, axis: int, length: int, size: Tensor, offset: Tensor
) -> list[Reading]:
    """A flip, a cyclic shift or DIM along one axis, or else the identity."""
    positions = torch.arange(length, dtype=size.dtype, device=size.device)
    sources = torch.where(operator == _FLIPS + axis, positions.flip(0)[:, None], positions[:, None])
    sources = (sources - (operator == _SHIFTS + axis) * (offset * length).floor()) % length
    canvas = ((11 + 2 * (operator - _RATIOS).clamp_min(0)) * length / 10).floor()
    padded = resize_and_pad(length, length, canvas, size, offset, "bilinear")
    pads = operator >= _RATIOS
    return [
        Reading(position.where(pads, sources), torch.where(pads, weight, otherwise))
        for (position, weight), otherwise in zip(padded, (1, 0), strict=True)
    ]


def _turned(images: Tensor, operator: Tensor) -> Tensor:
    """About the centre, to the nearest pixel, with zeros outside."""
    height, width = images.shape[-2:]
    operator = operator.flatten(0, 2)
    turns = ((operator == _TURNS + index) * degrees for index, degrees in enumerate(_DEGREES))
    radians = sum(turns, torch.zeros_like(operator)) * (math.pi / 180)
    y, x = (torch.arange(n, device=images.device) - (n - 1) / 2 for n in (height, width))
    across = (x * radians.cos() - y[:, None] * radians.sin()) * (2 / width)
    down = (y[:, None] * radians.cos() + x * radians.sin()) * (2 / height)
    grid = torch.stack([across, down], -1)
    turned = F.grid_sample(images.flatten(0, 1), grid, mode="nearest", align_corners=False)
    return turned.view(images.shape)
