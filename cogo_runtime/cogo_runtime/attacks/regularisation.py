"""The gradient rules of TGR, GNS-HFA and ATT."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from cogo_runtime.attacks.method import Rule, SiteEdit
from cogo_runtime.surrogate.sites import Family, Site, SiteKind


def scale_extremes(gradient: Tensor, factor: Tensor, damping: float) -> Tensor:
    """Damps it all, and the extreme set by `factor` [image] too, twice where its halves overlap.

    That set is each channel's largest and smallest token, or in an attention map, the row and the
    column of each head's largest and smallest entry.
    """
    if gradient.ndim == 4 and gradient.shape[1] == 1:
        # CaiT's class attention has one row. As published, its heads compete for each key.
        return scale_extremes(gradient[:, 0].mT, factor, damping).mT[:, None]
    factor = factor.view(-1, 1, 1)
    if gradient.ndim == 3:
        scaled = gradient * damping
        for tokens in (gradient.max(1, keepdim=True)[1], gradient.min(1, keepdim=True)[1]):
            scaled.scatter_(1, tokens, (scaled.gather(1, tokens) * factor).to(scaled.dtype))
        return scaled

    maps = gradient.movedim(-1, 1)
    row_weights, column_weights = (factor.new_ones(*maps.shape[:2], n) for n in maps.shape[2:])
    # Rows first: reducing values is several times faster than reducing to an index.
    for rows, find in ((maps.amax(3), torch.argmax), (maps.amin(3), torch.argmin)):
        row = find(rows, 2, keepdim=True)
        column = find(maps.gather(2, row[..., None].expand(-1, -1, -1, maps.shape[3])), 3)
        for weights, index in ((row_weights, row), (column_weights, column)):
            weights.scatter_(2, index, weights.gather(2, index) * factor)
    scaled = maps * (damping * row_weights[..., None]).to(maps.dtype)
    return scaled.mul_(column_weights[:, :, None].to(maps.dtype)).movedim(1, -1)


@dataclass(frozen=True)
class TokenRegularisation(Rule):
    """TGR: damps the gradient and zeroes its extreme set."""

    factor: float
    kind: SiteKind = "qkv"

    def __call__(self, gradient: Tensor, site: Site, draws: Tensor) -> Tensor:
        return scale_extremes(gradient, gradient.new_zeros(gradient.shape[0]), self.factor)


@dataclass(frozen=True)
class ChannelScaling(Rule):
    """GNS: damps each channel whose magnitude does not stand out by `threshold` deviations."""

    threshold: float = 0.6

    def __call__(self, gradient: Tensor, site: Site, draws: Tensor) -> Tensor:
        wide = torch.promote_types(gradient.dtype, torch.float32)
        magnitude = gradient.abs().mean(1, keepdim=True, dtype=wide)
        deviation, mean = torch.std_mean(magnitude, 2, correction=0, keepdim=True)
        score = (magnitude - mean) / deviation.clamp_min(1e-30)
        weight = torch.where(score > self.threshold, 1, score.abs().tanh())
        return gradient * weight.to(gradient.dtype)


@dataclass(frozen=True)
class AdaptiveRegularisation(Rule):
    """ATT: damps the gradient, and its extreme set by its variance over the deeper site's."""

    factor: Mapping[Family, float]
    kind: SiteKind = "qkv"
    kept_depth: Mapping[Family, float] | None = None
    """The leading share of the blocks that pass any gradient here."""
    deeper_variance: dict[int, Tensor] = field(default_factory=dict)
    """For each member of the surrogate, within one backward pass."""

    def for_pass(self) -> SiteEdit:
        return replace(self, deeper_variance={})

    def __call__(self, gradient: Tensor, site: Site, draws: Tensor) -> Tensor:
        if self.kept_depth and site.block >= round(self.kept_depth[site.family] * site.depth):
            return torch.zeros_like(gradient)
        damping = self.factor[site.family]
        variance = damping**2 * _variance(gradient)
        deeper = self.deeper_variance.get(site.member, torch.zeros_like(variance))
        ratio = torch.where(deeper > 0, variance / deeper, 1)
        edited = scale_extremes(gradient, (0.5 + 0.01 * (1 - ratio.sqrt())).clamp(0, 1), damping)
        self.deeper_variance[site.member] = _variance(edited)
        return edited


def _variance(gradient: Tensor) -> Tensor:
    # Row by row first: one long sum is split among threads differently for a lone image.
    values = gradient.movedim(-1, 1) if gradient.ndim == 4 else gradient
    wide = torch.promote_types(values.dtype, torch.float32)
    mean = values.mean(-1, dtype=wide).flatten(1).mean(1)
    mean_square = torch.linalg.vector_norm(values, dim=-1, dtype=wide).square().flatten(1).mean(1)
    return (mean_square / values.shape[-1] - mean.square()).clamp_min(0)
