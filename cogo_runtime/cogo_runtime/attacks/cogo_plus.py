"""cogo-plus, our own method. docs/cogo-plus.md has the evidence for each part."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Literal

import torch
from pydantic import Field
from torch import Tensor

from cogo_runtime.attacks.method import Attack, AveragedAttack, Rule, State, View
from cogo_runtime.attacks.preset import LoopPreset, Share, Steps, StepScale
from cogo_runtime.attacks.resampling import Reading, resampled
from cogo_runtime.attacks.suppression import AttentionDamping
from cogo_runtime.settings import Number
from cogo_runtime.surrogate.sites import Site, SiteKind

# Noisy steps add up like a random walk, so their total grows with the root of their number.
_STEP_SCALE_PER_ROOT = 1.5


@dataclass(frozen=True)
class Jitter(View):
    """A random zoom, shift and tone, with grey outside."""

    zoom: float
    shift: float
    contrast: float
    brightness: float

    def draw(self, generator: torch.Generator, samples: int, shape: torch.Size) -> Tensor:
        return torch.rand(samples, 5, generator=generator, device=generator.device)

    def __call__(self, images: Tensor, draws: Tensor, state: State) -> Tensor:
        signed = 2 * draws.to(images.dtype)[..., None, None, None] - 1
        zoom, down, across, contrast, brightness = signed.unbind(2)
        toned = (images - 0.5) * (self.contrast * contrast).exp() + self.brightness * brightness
        vertical = self._reading(images.shape[-2], zoom, down)
        horizontal = self._reading(images.shape[-1], zoom, across)
        return resampled(toned, [vertical], [horizontal]) + 0.5

    def _reading(self, length: int, zoom: Tensor, shift: Tensor) -> Reading:
        centre = (length - 1) / 2
        offsets = torch.arange(length, dtype=zoom.dtype, device=zoom.device)[:, None] - centre
        return Reading(centre + offsets * (self.zoom * zoom).exp() + self.shift * length * shift)


@dataclass(frozen=True)
class TiltedDamping(Rule):
    """From `factor` / e^tilt in the first block to `factor` * e^tilt in the last."""

    factor: float
    tilt: float
    kind: SiteKind

    def __call__(self, gradient: Tensor, site: Site, draws: Tensor) -> Tensor:
        place = 2 * site.block / max(site.depth - 1, 1) - 1
        return gradient * (self.factor * math.exp(self.tilt * place))


class CogoPlus(LoopPreset):
    """Our strongest for its cost: damped gradients through random zooms, and an averaged result."""

    method = "cogo-plus"
    passes: Steps = 200
    step_scale: StepScale | Literal["auto"] = "auto"
    momentum: Share = 0.85
    averaging: Share = 0.25
    zoom: Share = 0.25
    shift: Annotated[Number, Field(ge=0, le=0.4)] = 0.1
    contrast: Share = 0.15
    brightness: Share = 0.25
    attention_damping: Share = 0.55
    qkv_damping: Share = 0.7
    mlp_damping: Share = 0.65
    tilt: Annotated[Number, Field(ge=-1, le=1)] = 0.3

    def views(self) -> Sequence[View]:
        return [Jitter(self.zoom, self.shift, self.contrast, self.brightness)]

    def rules(self) -> Sequence[Rule]:
        return [
            AttentionDamping(self.attention_damping),
            TiltedDamping(self.qkv_damping, self.tilt, "qkv"),
            TiltedDamping(self.mlp_damping, -self.tilt, "mlp"),
        ]

    def build(self) -> Attack:
        automatic = _STEP_SCALE_PER_ROOT * math.sqrt(self.passes)
        step_scale = automatic if self.step_scale == "auto" else self.step_scale
        loop = self.passes, 1, step_scale, self.momentum
        return AveragedAttack(self.name, *loop, *self._parts(), averaging=self.averaging)
