"""The baselines' views that move, scale or smooth the image."""

from dataclasses import dataclass
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor

from cogo_runtime.attacks.method import Stage, State, View
from cogo_runtime.attacks.resampling import Reading, resampled, share
from cogo_runtime.surrogate.sites import EditGradient

Resampling = Literal["bilinear", "nearest"]

_TILE = 32


def _positions(length: int, like: Tensor) -> Tensor:
    return torch.arange(length, dtype=like.dtype, device=like.device)


@dataclass(frozen=True)
class Lookahead(View):
    """NI-FGSM: the gradient is taken where momentum is about to lead."""

    stage = Stage.PERTURBATION

    def __call__(self, images: Tensor, draws: Tensor, state: State) -> Tensor:
        return images + state.lookahead


@dataclass(frozen=True)
class Halving(View):
    """SI-FGSM: sample i is the image divided by 2 to the power of i."""

    def draw(self, generator: torch.Generator, samples: int, shape: torch.Size) -> Tensor:
        return 0.5 ** torch.arange(samples, device=generator.device).view(-1, 1, 1, 1)

    def __call__(self, images: Tensor, draws: Tensor, state: State) -> Tensor:
        return images * draws


@dataclass(frozen=True)
class GradientBlur(View):
    """TIM: leaves the image as it is, and convolves its gradient with a Gaussian."""

    size: int = 15
    stage = Stage.GRADIENT

    def __call__(self, images: Tensor, draws: Tensor, state: State) -> Tensor:
        return EditGradient.apply(images, lambda x: self._blur_rows(self._blur_rows(x).mT).mT)

    def _blur_rows(self, planes: Tensor) -> Tensor:
        """With zero padding. One small matrix serves every tile of a row, however long it is."""
        radius, width = self.size // 2, planes.shape[-1]

        def bell(distance: Tensor) -> Tensor:
            return torch.exp(-((3 * distance / radius) ** 2) / 2) * (distance.abs() <= radius)

        read = _positions(_TILE + 2 * radius, planes) - radius
        band = bell(read[:, None] - _positions(_TILE, planes)) / bell(read).sum()
        tiles = F.pad(planes, (radius, radius + -width % _TILE)).unfold(-1, len(read), _TILE)
        return (tiles.contiguous() @ band).flatten(-2)[..., :width]


@dataclass(frozen=True)
class ResizeAndPad(View):
    """DIM. All of it is one resampling, so every sample has its own size in one batch."""

    ratio: float = 1.1
    probability: float = 0.5
    resampling: Resampling = "bilinear"

    def draw(self, generator: torch.Generator, samples: int, shape: torch.Size) -> Tensor:
        """Uniform numbers for: whether to apply it, the size, the top and the left."""
        return torch.rand(samples, 4, generator=generator, device=generator.device)

    def __call__(self, images: Tensor, draws: Tensor, state: State) -> Tensor:
        chance, size, top, left = draws.to(images.dtype)[..., None, None, None].unbind(2)
        vertical = self._readings(images.shape[-2], size, top)
        horizontal = self._readings(images.shape[-1], size, left)
        return torch.where(
            chance < self.probability, resampled(images, vertical, horizontal), images
        )

    def _readings(self, length: int, size: Tensor, offset: Tensor) -> list[Reading]:
        smallest, canvas = sorted((length, max(1, int(self.ratio * length))))
        return resize_and_pad(length, smallest, canvas, size, offset, self.resampling)


def resize_and_pad(
    length: int,
    smallest: int,
    canvas: Tensor | int,
    size: Tensor,
    offset: Tensor,
    resampling: Resampling,
) -> list[Reading]:
    """Resizes to a side from `smallest` up to `canvas`, pads to that, and resizes back."""

    def source(outputs: Tensor, old_length: Tensor | int, new_length: Tensor | int) -> Tensor:
        if resampling == "nearest":
            return (outputs * old_length / new_length).floor()
        position = ((outputs + 0.5) * old_length / new_length - 0.5).clamp_min(0)
        return position.clamp_max(old_length - 1)

    def through(pixel: Tensor) -> Reading:
        inside = pixel - start
        weight = share(on_canvas, pixel) * ((inside >= 0) & (inside < side))
        return Reading(source(inside, length, side), weight)

    side = smallest + (size * (canvas - smallest)).floor()
    start = (offset * (canvas - side + 1)).floor()
    on_canvas = source(_positions(length, size)[:, None], canvas, length)
    # Each output reads two pixels of the canvas, so no tensor has the canvas's size.
    return [through(on_canvas.floor()), through(on_canvas.floor() + 1)]
