"""BSR's view: block shuffle and rotation."""

import math
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from cogo_runtime.attacks.method import State, View


@dataclass(frozen=True)
class ShuffleAndRotate(View):
    """Shuffles strips, rotates each, and shuffles each one's pieces.

    It works out where every output pixel comes from, so that a batch is one resampling.
    """

    blocks: int = 3
    degrees: float = 24.0

    def draw(self, generator: torch.Generator, samples: int, shape: torch.Size) -> Tensor:
        """For the axis; the strips' lengths, order and angles; their pieces' lengths and order."""
        count = 1 + 3 * self.blocks + 2 * self.blocks**2
        return torch.rand(samples, count, generator=generator, device=generator.device)

    def __call__(self, images: Tensor, draws: Tensor, state: State) -> Tensor:
        height, width = images.shape[-2:]
        flat = images.expand(-1, draws.shape[1], -1, -1, -1).flatten(0, 1)
        grid, coverage = self._sources(draws.flatten(0, 1).to(images.dtype), height, width)
        resampled = F.grid_sample(flat, grid, padding_mode="border", align_corners=True)
        return (resampled * coverage[:, None]).unflatten(0, draws.shape[:2])

    def _sources(self, draws: Tensor, height: int, width: int) -> tuple[Tensor, Tensor]:
        """For each pixel: where to sample, and how much of that sample lies inside its strip."""
        n = self.blocks
        axis, lengths, order, angles, pieces = draws.split([1, n, n, n, 2 * n * n], dim=1)
        upright = axis[:, :, None] < 0.5
        rows = torch.arange(height, dtype=draws.dtype, device=draws.device)[:, None]
        columns = torch.arange(width, dtype=draws.dtype, device=draws.device)
        across, along = rows.where(upright, columns), columns.where(upright, rows)
        extent = torch.where(upright, width, height).to(draws.dtype)

        starts, sources, sizes = _shuffle(lengths, order, height + width - extent[:, 0])
        strip = _slot(across, starts[:, :, None, None].unbind(1))
        piece_lengths, piece_order = pieces.view(-1, 2, n, n).unbind(1)
        piece_starts, piece_sources, _ = _shuffle(piece_lengths, piece_order, extent)
        piece = _slot(along, tuple(_pick(each, strip) for each in piece_starts.unbind(2)))
        along = along + _pick((piece_sources - piece_starts).flatten(1), strip * n + piece)

        # From the strip's centre, turned back by its angle.
        half, half_extent = _pick((sizes - 1) / 2, strip), (extent - 1) / 2
        across, along = across - _pick(starts, strip) - half, along - half_extent
        radians = (2 * angles - 1) * math.radians(self.degrees)
        cosine, sine = _pick(radians.cos(), strip), _pick(radians.sin(), strip)
        across, along = across * cosine + along * sine, along * cosine - across * sine

        coverage = (half + 1 - across.abs()).clamp(0, 1) * (half_extent + 1 - along.abs()).clamp(
            0, 1
        )
        across = across.clamp(-half, half) + half + _pick(sources, strip)
        along = along + half_extent
        x, y = along.where(upright, across), across.where(upright, along)
        grid = torch.stack([2 * x / max(width - 1, 1) - 1, 2 * y / max(height - 1, 1) - 1], dim=-1)
        return grid, coverage


def _shuffle(lengths: Tensor, order: Tensor, total: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Cuts `total` pixels up. For each part in its new order: its new start, old start and size."""
    weights = 1 + lengths
    ends = (weights.cumsum(-1) / weights.sum(-1, keepdim=True) * total).round()
    sizes = ends.diff(dim=-1, prepend=torch.zeros_like(ends[..., :1]))
    chosen = order.argsort(-1)
    sources, sizes = (ends - sizes).gather(-1, chosen), sizes.gather(-1, chosen)
    return sizes.cumsum(-1) - sizes, sources, sizes


def _slot(positions: Tensor, starts: tuple[Tensor, ...]) -> Tensor:
    return sum((positions >= start for start in starts[1:]), torch.zeros_like(positions).long())


def _pick(table: Tensor, index: Tensor) -> Tensor:
    return table.gather(1, index.flatten(1)).view_as(index)
