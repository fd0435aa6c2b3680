"""An attack's gradient: its views and rules around the surrogate's backward pass."""

from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from cogo_runtime.attacks.method import Attack, Rule
from cogo_runtime.attacks.randomness import ImageRandomness
from cogo_runtime.surrogate.model import Surrogate
from cogo_runtime.surrogate.sites import Site


@dataclass(frozen=True)
class Noise:
    """Every random number of one step. Each tensor starts with [image, sample]."""

    views: tuple[Tensor, ...]
    rules: tuple[Tensor, ...]
    """[image, sample, site, draw]"""

    def samples(self, start: int, stop: int) -> "Noise":
        return Noise(
            tuple(draws[:, start:stop] for draws in self.views),
            tuple(draws[:, start:stop] for draws in self.rules),
        )


def draw_noise(
    attack: Attack, surrogate: Surrogate, randomness: ImageRandomness, step: int, shape: torch.Size
) -> Noise:
    def for_rule(rule: Rule, generator: torch.Generator) -> Tensor:
        size = (attack.samples, len(surrogate.sites), rule.draws)
        return torch.rand(size, generator=generator, device=generator.device)

    # A stream for each kind of part, so that switching one part off leaves the others' draws.
    views = (
        [view.draw(g, attack.samples, shape) for g in randomness.generators(step, _kind(view))]
        for view in attack.views
    )
    rules = (
        [for_rule(rule, g) for g in randomness.generators(step, _kind(rule))]
        for rule in attack.rules
    )
    return Noise(tuple(map(torch.stack, views)), tuple(map(torch.stack, rules)))


def _kind(part: object) -> str:
    return type(part).__name__


def sample_gradients(
    attack: Attack, surrogate: Surrogate, images: Tensor, labels: Tensor, noise: Noise, samples: int
) -> Tensor:
    """The gradients of `samples` views of each image, [image, sample, 3, H, W], in one pass."""
    inputs = images[:, None]
    for view, draws in zip(attack.views, noise.views, strict=True):
        inputs = view(inputs, draws)
    inputs = inputs.expand(-1, samples, -1, -1, -1).flatten(0, 1)

    def apply_rules(index: int, site: Site, gradient: Tensor) -> Tensor:
        for rule, draws in zip(attack.rules, noise.rules, strict=True):
            if rule.kind == site.kind:
                gradient = rule(gradient, site, draws[:, :, index].flatten(0, 1))
        return gradient

    kinds = {rule.kind for rule in attack.rules}
    edits = {
        site: partial(apply_rules, index, site)
        for index, site in enumerate(surrogate.sites)
        if site.kind in kinds
    }
    repeated_labels = labels[:, None].expand(-1, samples).flatten()
    gradient = surrogate.gradient(inputs, repeated_labels, attack.loss, edits).image
    return gradient.unflatten(0, (len(images), samples))
