"""Individuality suppression (IS), Eq. 6 to 13 of the paper, and the damping that goes with it."""

from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

from cogo_runtime.attacks.method import Rule
from cogo_runtime.surrogate.sites import Site, SiteKind


def widen(values: Tensor) -> Tensor:
    return values.to(torch.promote_types(values.dtype, torch.float32))


def _positions(gradient: Tensor, axis: int) -> Tensor:
    return torch.arange(gradient.shape[axis], device=gradient.device)


def channel_pairs(draws: Tensor, channels: int) -> Tensor:
    """Uniform draws [image, 2 * pair] to two different channels each, as [image, 2, pair]."""
    first_draw, second_draw = draws.chunk(2, dim=1)
    first = (first_draw * channels).long().clamp_max(channels - 1)
    gap = (second_draw * (channels - 1)).long().clamp_max(channels - 2)
    return torch.stack([first, (first + 1 + gap) % channels], dim=1)


def to_unit_range(series: Tensor) -> Tensor:
    """Both measures ignore scale and shift, and tiny gradients would underflow when squared."""
    low, high = series.amin(-1, keepdim=True), series.amax(-1, keepdim=True)
    return (series - low) / (high - low).clamp_min(torch.finfo(series.dtype).tiny)


def mutual_information(first: Tensor, second: Tensor, bins: int) -> Tensor:
    """Of series in [0, 1] along the last axis, from an equal-width joint histogram."""
    rows, columns = ((x.nan_to_num() * bins).long().clamp_max(bins - 1) for x in (first, second))
    counts = first.new_zeros(*first.shape[:-1], bins * bins)
    counts = counts.scatter_add(-1, rows * bins + columns, torch.ones_like(first))
    counts = counts.unflatten(-1, (bins, bins))
    # In whole counts, so that independent series give exactly zero and not rounding noise.
    total = first.shape[-1]
    independent = counts.sum(-1, keepdim=True) * counts.sum(-2, keepdim=True)
    return torch.xlogy(counts, counts * total / independent.clamp_min(1)).sum((-2, -1)) / total


def absolute_correlation(first: Tensor, second: Tensor) -> Tensor:
    """|Pearson's r| along the last axis; 0 where a series is constant."""
    first, second = (x - x.mean(-1, keepdim=True) for x in (first, second))
    spread = (first.square().sum(-1) * second.square().sum(-1)).sqrt()
    return (first * second).sum(-1).abs() / spread.clamp_min(1e-30)


@dataclass(frozen=True)
class RedundancySuppression(Rule):
    """Eq. 6 to 10: damps both channels of each drawn pair that carries the same information."""

    pairs: int = 5
    alpha: float = 0.1
    beta_mi: float = 0.5
    beta_corr: float = 0.7
    bins: int = 10
    min_weight: float = 0.1
    kind: SiteKind = "qkv"

    @property
    def draws(self) -> int:  # type: ignore[override]
        return 2 * self.pairs

    def __call__(self, gradient: Tensor, site: Site, draws: Tensor) -> Tensor:
        shape, gradient = gradient.shape, gradient.flatten(1, -2)  # a map's channels are its heads
        images, tokens, channels = gradient.shape
        chosen = channel_pairs(draws, channels).flatten(1)
        series = widen(gradient.gather(2, chosen[:, None].expand(-1, tokens, -1)))
        first, second = to_unit_range(series.transpose(1, 2).contiguous()).chunk(2, dim=1)

        information = mutual_information(first, second, self.bins)
        correlation = absolute_correlation(first, second)
        informative = information > self.beta_mi * information.mean(1, keepdim=True)  # Eq. 6
        correlated = correlation > self.beta_corr * correlation.mean(1, keepdim=True)  # Eq. 7

        score = (informative.to(series.dtype) + correlated).repeat(1, 2)
        total = series.new_zeros(images, channels).scatter_add(1, chosen, score)
        weight = (1 - self.alpha * total).clamp_min(self.min_weight)  # Eq. 8 and 9
        return (gradient * weight[:, None].to(gradient.dtype)).view(shape)  # Eq. 10


@dataclass(frozen=True)
class DistillationSuppression(Rule):
    """Eq. 12 and 13: scales the distillation token's gradient, where the model has one."""

    factor: float | Literal["adaptive"] = 0.1

    def __call__(self, gradient: Tensor, site: Site, draws: Tensor) -> Tensor:
        if site.distillation_token is None:
            return gradient
        is_distillation = _positions(gradient, 1) == site.distillation_token
        factor: Tensor | float
        if self.factor == "adaptive":
            squares = widen(gradient).square().sum(2)
            additional = (squares * is_distillation).sum(1, keepdim=True).sqrt()
            primary = (squares * ~is_distillation).sum(1, keepdim=True).sqrt()
            factor = torch.sigmoid(additional / primary.clamp_min(1e-30))  # Eq. 12
        else:
            factor = self.factor
        weight = torch.where(is_distillation, factor, gradient.new_ones(()))
        return gradient * weight[..., None].to(gradient.dtype)  # Eq. 13


@dataclass(frozen=True)
class AttentionDamping(Rule):
    """Scales the attention map's gradient. Scaling q's and k's does that, fused or not."""

    factor: float

    def acts_at(self, site: Site) -> bool:
        return site.kind == "qkv" and site.query_key_share > 0 and site.takes != "no rules"

    def __call__(self, gradient: Tensor, site: Site, draws: Tensor) -> Tensor:
        is_query_or_key = _positions(gradient, 2) < round(site.query_key_share * gradient.shape[2])
        return gradient * torch.where(is_query_or_key, self.factor, gradient.new_ones(()))


@dataclass(frozen=True)
class MlpDamping(Rule):
    factor: float
    kind: SiteKind = "mlp"

    def __call__(self, gradient: Tensor, site: Site, draws: Tensor) -> Tensor:
        return gradient * self.factor
