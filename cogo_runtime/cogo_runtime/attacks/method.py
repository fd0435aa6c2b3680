"""What an attack is made of. docs/extending.md shows how to write each part."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from enum import IntEnum
from typing import ClassVar, Self

import torch
from torch import Tensor

from cogo_runtime.attacks.losses import Opposite, cross_entropy, feature_distance
from cogo_runtime.surrogate.model import Loss
from cogo_runtime.surrogate.sites import Site, SiteKind


@dataclass(frozen=True)
class State:
    """Where the attack stands. Images are [image, 1, 3, H, W]."""

    clean: Tensor
    lookahead: Tensor
    """The move that momentum alone would make: step size times momentum factor times momentum."""
    progress: float
    """(step + 1) / steps."""
    eps: float
    memory: Tensor
    """For each sample, if a view has a `memory_decay`: see there."""
    attribution: Mapping[Site, Tensor] = field(default_factory=dict)
    """Of the clean image, if a view asks for it."""


class Stage(IntEnum):
    """Views run in this order, so that any combination of them keeps each one's meaning."""

    GRADIENT = 0  # leaves the image alone, and has the last word on the gradient
    PERTURBATION = 1  # needs the image still in line with the clean one
    IMAGE = 2


class View(ABC):
    """A transform of the input."""

    differentiated: bool = True
    """Whether the gradient passes back through it, or is taken at the transformed image."""
    stage: ClassVar[Stage] = Stage.IMAGE
    needs_attribution: ClassVar[bool] = False
    memory_decay: float | None = None
    """If set, after each step a sample's memory becomes g / mean|g| - memory_decay * memory."""

    def draw(self, generator: torch.Generator, samples: int, shape: torch.Size) -> Tensor:
        """One image's random numbers for one step, as [sample, ...]."""
        return torch.empty(samples, 0, device=generator.device)

    @abstractmethod
    def __call__(self, images: Tensor, draws: Tensor, state: State) -> Tensor:
        """Images [image, sample or 1, 3, H, W] and draws [image, sample, ...] to model inputs."""


SiteEdit = Callable[[Tensor, Site, Tensor], Tensor]


class Rule(ABC):
    """A function of one site's gradient that treats each image on its own."""

    kind: SiteKind = "qkv"
    draws: int = 0
    """How many uniform numbers it needs for each image at each site."""

    def acts_at(self, site: Site) -> bool:
        return site.kind == self.kind and site.takes == "all rules"

    @abstractmethod
    def __call__(self, gradient: Tensor, site: Site, draws: Tensor) -> Tensor:
        """The site's gradient and draws [image, draw] to the edited gradient."""

    def for_pass(self) -> SiteEdit:
        """A rule that carries something from site to site starts afresh here."""
        return self


@dataclass(frozen=True)
class Attack:
    name: str
    steps: int = 10
    samples: int = 1
    step_scale: float = 1.0
    """A step moves each pixel by step_scale * eps / steps."""
    momentum: float = 1.0
    views: tuple[View, ...] = ()
    rules: tuple[Rule, ...] = ()
    loss: Loss = cross_entropy
    norm_weight: float = 0.0
    """The weight of the perturbation's L2 norm, which is maximised with the loss."""
    start: Callable[[torch.Generator, torch.Size], Tensor] | None = None
    """One image's first perturbation, in units of eps. None starts from zero."""

    def extended(
        self,
        name: str,
        views: Iterable[View] = (),
        rules: Iterable[Rule] = (),
        loss: Loss | None = None,
    ) -> Self:
        """This attack with more views and rules, or another loss."""
        return replace(
            self,
            name=name,
            views=(*self.views, *views),
            rules=(*self.rules, *rules),
            loss=loss or self.loss,
        )

    @property
    def queries(self) -> int:
        """For an attack that asks a model for scores, the most that an image may cost."""
        return 0

    @property
    def on_features(self) -> bool:
        return self.loss is feature_distance

    @property
    def untargeted_loss(self) -> Loss:
        return self.loss.loss if isinstance(self.loss, Opposite) else self.loss

    @property
    def needs_attribution(self) -> bool:
        return any(view.needs_attribution for view in self.views)

    @property
    def memory_decay(self) -> float | None:
        return next((v.memory_decay for v in self.views if v.memory_decay is not None), None)

    @property
    def site_kinds(self) -> list[SiteKind]:
        kinds = [rule.kind for rule in self.rules]
        return [*kinds, "feature"] if self.needs_attribution else kinds

    @property
    def gradient_passes(self) -> int:
        return self.steps * self.samples + self.needs_attribution


@dataclass(frozen=True)
class AveragedAttack(Attack):
    """Returns twice a moving average of the perturbation, which evens out noisy steps."""

    averaging: float = 0.0
    """The average's horizon, as a share of the steps. 0 returns the last perturbation."""
