"""What an attack is made of."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor

from cogo_runtime.attacks.losses import cross_entropy
from cogo_runtime.surrogate.model import Loss
from cogo_runtime.surrogate.sites import Site, SiteKind


class View(Protocol):
    """A random transform of the input. The gradient is taken at the transformed image."""

    def draw(self, generator: torch.Generator, samples: int, shape: torch.Size) -> Tensor:
        """One image's random numbers for one step, as [sample, ...]."""

    def __call__(self, images: Tensor, draws: Tensor) -> Tensor:
        """Images [image, sample or 1, 3, H, W] and draws [image, sample, ...] to model inputs."""


class Rule(Protocol):
    """A pure function of one site's gradient that treats each image on its own."""

    @property
    def kind(self) -> SiteKind: ...

    @property
    def draws(self) -> int:
        """How many uniform numbers it needs for each image at each site."""

    def __call__(self, gradient: Tensor, site: Site, draws: Tensor) -> Tensor:
        """Gradient [image, token, channel] and draws [image, draw] to the edited gradient."""


@dataclass(frozen=True)
class Attack:
    name: str
    steps: int
    samples: int = 1
    step_scale: float = 1.0
    """A step moves each pixel by step_scale * eps / steps."""
    momentum: float = 1.0
    views: tuple[View, ...] = ()
    rules: tuple[Rule, ...] = ()
    loss: Loss = cross_entropy
    start: Callable[[torch.Generator, torch.Size], Tensor] | None = None
    """One image's first perturbation, in units of eps. None starts from zero."""

    @property
    def gradient_passes(self) -> int:
        return self.steps * self.samples
