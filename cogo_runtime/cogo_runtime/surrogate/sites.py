"""Where in a model the gradient can be read and edited."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Literal

import torch
from timm.layers import Attention, AttentionRope, DiffAttention, RelPosMlp
from timm.models.eva import EvaAttention
from timm.models.vision_transformer import DiffParallelScalingBlock, ParallelScalingBlock
from timm.models.vision_transformer_relpos import RelPosAttention
from torch import Tensor, nn

SiteKind = Literal["qkv", "mlp"]
Edit = Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class Site:
    """The gradient at one layer's output, as [image, token, channel]."""

    kind: SiteKind
    layer: str
    query_key_share: float = 0  # the leading part of the channels that is q and k
    channels: tuple[int, int] | None = None  # start and stop, where a layer holds two sites
    distillation_token: int | None = None


def _projections(name: str, attention: Any, distillation_token: int | None) -> Iterator[Site]:
    if attention.qkv is not None:
        _fold_separate_biases(attention)
        yield Site("qkv", f"{name}.qkv", 2 / 3, None, distillation_token)
        return
    for child, query_key_share in (("q_proj", 1), ("k_proj", 1), ("v_proj", 0)):
        yield Site("qkv", f"{name}.{child}", query_key_share, None, distillation_token)


def _fold_separate_biases(attention: Any) -> None:
    """EVA bypasses its qkv layer, and any site there, when the biases are stored apart."""
    if getattr(attention, "q_bias", None) is not None:
        bias = torch.cat([attention.q_bias, attention.k_bias, attention.v_bias])
        attention.qkv.bias = nn.Parameter(bias, requires_grad=False)
        attention.q_bias = attention.k_bias = attention.v_bias = None


def _shared_projection(name: str, block: Any, distillation_token: int | None) -> Iterator[Site]:
    """One layer feeds both the MLP and attention, so the MLP's site is at its input side."""
    hidden, width, layer = block.in_split[0], sum(block.in_split), f"{name}.in_proj"
    yield Site("mlp", layer, channels=(0, hidden))
    yield Site("qkv", layer, 2 / 3, (hidden, width), distillation_token)


ATTENTION_CLASSES: dict[type, Callable[[str, Any, int | None], Iterator[Site]]] = {
    Attention: _projections,
    AttentionRope: _projections,
    DiffAttention: _projections,
    EvaAttention: _projections,
    RelPosAttention: _projections,
    ParallelScalingBlock: _shared_projection,
    DiffParallelScalingBlock: _shared_projection,
}


def find_sites(model: nn.Module) -> tuple[list[Site], set[str]]:
    """The model's sites in depth order, and the attention classes whose sites are unknown."""
    sites: list[Site] = []
    unknown: set[str] = set()

    def visit(name: str, module: nn.Module, distillation_token: int | None) -> None:
        class_name = type(module).__name__
        if getattr(module, "head_dist", None) is not None:
            distillation_token = 1
        if type(module) in ATTENTION_CLASSES:
            sites.extend(ATTENTION_CLASSES[type(module)](name, module, distillation_token))
        elif isinstance(module, torch.jit.ScriptModule):
            pass  # compiled, so its layers take no hooks
        elif name.rpartition(".")[2] == "mlp":
            sites.append(Site("mlp", name))
        elif "AttentionPool" in class_name or isinstance(module, RelPosMlp):
            pass  # a head or a position bias, whose MLP belongs to no block
        elif re.search("Attention|Attn", class_name):
            unknown.add(class_name)
        else:
            for child_name, child in module.named_children():
                visit(f"{name}.{child_name}".lstrip("."), child, distillation_token)

    visit("", model, None)
    return sites, unknown


class _EditGradient(torch.autograd.Function):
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
        return _EditGradient.apply(activations, edit)
    start, stop = site.channels
    part = _EditGradient.apply(activations[..., start:stop], edit)
    return activations.slice_scatter(part, -1, start, stop)
