"""A site is a place in a model where the gradient can be read and edited."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode

SiteKind = Literal["qkv", "attention", "proj", "mlp", "feature"]
Family = Literal["vit", "pit", "cait", "visformer"]
Edit = Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class Site:
    """Its gradient is [image, token, channel]; an attention map's, [image, query, key, head]."""

    kind: SiteKind
    layer: str
    query_key_share: float = 0  # the leading part of the channels that is q and k
    channels: tuple[int, int] | None = None  # start and stop, where a layer holds two sites
    distillation_token: int | None = None
    channels_first: bool = False
    at: Literal["output", "input", "softmax"] = "output"  # "softmax" is before one in the layer
    takes: Literal["all rules", "map damping", "no rules"] = "all rules"
    block: int = 0
    depth: int = 1  # the model's number of blocks
    family: Family = "vit"
    member: int = 0  # of an ensemble


def as_tokens(values: Tensor, site: Site, images: int) -> Tensor:
    """Swin's windows and TNT's patches share the batch axis, and are folded into their image."""
    if site.kind == "attention":
        return values.reshape(images, -1, *values.shape[-2:]).movedim(1, -1)
    if site.channels_first:
        return values.flatten(2).movedim(1, -1)
    return values.reshape(images, -1, values.shape[-1])


def from_tokens(values: Tensor, site: Site, shape: torch.Size) -> Tensor:
    if site.kind == "attention" or site.channels_first:
        values = values.movedim(-1, 1)
    return values.reshape(shape)


class EditGradient(torch.autograd.Function):
    """The identity, whose backward pass applies an edit."""

    @staticmethod
    def forward(ctx: Any, activations: Tensor, edit: Edit) -> Tensor:
        ctx.edit = edit
        return activations.view_as(activations)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return ctx.edit(gradient), None


def with_edited_gradient(activations: Tensor, site: Site, edit: Edit) -> Tensor:
    if site.channels is None:
        return EditGradient.apply(activations, edit)
    start, stop = site.channels
    part = EditGradient.apply(activations[..., start:stop], edit)
    return activations.slice_scatter(part, -1, start, stop)


class BeforeSoftmax(TorchFunctionMode):
    """Passes attention scores through `tap`. No layer outputs them, and fused kernels hide them."""

    def __init__(self, tap: Callable[[Tensor], Tensor]) -> None:
        super().__init__()
        self._tap = tap

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is F.scaled_dot_product_attention:
            return self._attend(*args, **kwargs or {})
        # ConViT also takes a softmax of positions, which the image does not reach.
        if func in (Tensor.softmax, torch.softmax, F.softmax) and args[0].requires_grad:
            args = (self._tap(args[0]), *args[1:])
        return func(*args, **kwargs or {})

    def _attend(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        attn_mask: Tensor | None = None,
        dropout_p: float = 0.0,  # always 0 in eval mode
        is_causal: bool = False,
        scale: float | None = None,
    ) -> Tensor:
        scores = (query * (scale or query.shape[-1] ** -0.5)) @ key.mT
        if is_causal:
            attn_mask = scores.new_ones(scores.shape[-2:], dtype=torch.bool).tril()
        if attn_mask is not None:
            is_switch = attn_mask.dtype == torch.bool
            scores = scores.where(attn_mask, -math.inf) if is_switch else scores + attn_mask
        return self._tap(scores).softmax(-1) @ value
