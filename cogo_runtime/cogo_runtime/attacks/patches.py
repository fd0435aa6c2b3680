"""Views that show the model only some patches of the perturbation."""

import math
from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from cogo_runtime.attacks.method import Stage, State, View
from cogo_runtime.attacks.suppression import to_unit_range
from cogo_runtime.surrogate.sites import Family

_FIRST_CHANCE = 0.99


@dataclass(frozen=True, kw_only=True)
class _PatchMask(View):
    patch_size: int = 16
    stage = Stage.PERTURBATION

    def draw(self, generator: torch.Generator, samples: int, shape: torch.Size) -> Tensor:
        grid = (math.ceil(length / self.patch_size) for length in shape[-2:])
        return torch.rand(samples, 1, *grid, generator=generator, device=generator.device)

    def __call__(self, images: Tensor, draws: Tensor, state: State) -> Tensor:
        height, width = images.shape[-2:]
        kept = self._kept(draws, state)
        for axis in (-2, -1):
            kept = kept.repeat_interleave(self.patch_size, axis)
        return images.where(kept[..., :height, :width], state.clean)

    @abstractmethod
    def _kept(self, draws: Tensor, state: State) -> Tensor: ...


@dataclass(frozen=True, kw_only=True)
class PatchOut(_PatchMask):
    """Keeps a fixed number of patches."""

    share: float = 130 / 196

    def _kept(self, draws: Tensor, state: State) -> Tensor:
        ranks = draws.flatten(2).argsort(dim=2, stable=True).argsort(2)
        return (ranks < max(1, round(self.share * ranks.shape[2]))).view(draws.shape)


@dataclass(frozen=True, kw_only=True)
class ImportantPatches(_PatchMask):
    """ATT's: keeps fewer patches step by step, and rather those that the model relies on."""

    spread: Mapping[Family, float]
    floor: Mapping[Family, float]
    needs_attribution = True

    def _kept(self, draws: Tensor, state: State) -> Tensor:
        last_chances = [
            self.spread[site.family] * self._importance(grid, state.clean.shape[-2:])
            + self.floor[site.family]
            for site, grid in state.attribution.items()
        ]
        last_chance = torch.stack(last_chances).mean(0)[:, None]
        return draws < _FIRST_CHANCE - (_FIRST_CHANCE - last_chance) * state.progress

    def _importance(self, grid: Tensor, size: torch.Size) -> Tensor:
        smooth = F.interpolate(grid[:, None], size, mode="bilinear")
        patches = F.avg_pool2d(smooth, self.patch_size, ceil_mode=True)
        return to_unit_range(patches.flatten(1)).view(patches.shape)
