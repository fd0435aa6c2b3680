"""Finds a model's gradient sites, by the class of its attention layers."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from timm.layers import Attention, AttentionRope, DiffAttention, RelPosMlp
from timm.models import cait, convit, pit, swin_transformer, tnt, visformer
from timm.models.eva import EvaAttention
from timm.models.vision_transformer import DiffParallelScalingBlock, ParallelScalingBlock
from timm.models.vision_transformer_relpos import RelPosAttention
from torch import nn

from cogo_runtime.surrogate.huggingface import HuggingFaceAttention
from cogo_runtime.surrogate.sites import Family, Site

# Each child that projects to q, k or v, and the share of its channels that is q and k.
_TOGETHER = {"qkv": 2 / 3}
_VALUE_APART = {"qk": 1.0, "v": 0.0}


def _attention_sites(
    projections: dict[str, float], name: str, _attention: Any, talking_heads: bool = False
) -> Iterator[Site]:
    for child, query_key_share in projections.items():
        yield Site("qkv", f"{name}.{child}", query_key_share)
    if talking_heads:  # the map is what multiplies v, after the heads are mixed
        yield Site("attention", f"{name}.attn_drop")
    else:
        yield Site("attention", name, at="softmax")
    yield Site("proj", f"{name}.proj")


def _vit_sites(name: str, attention: Any) -> Iterator[Site]:
    if attention.qkv is None:
        return _attention_sites({"q_proj": 1, "k_proj": 1, "v_proj": 0}, name, attention)
    # EVA bypasses its qkv layer, and any site there, when the biases are stored apart.
    if getattr(attention, "q_bias", None) is not None:
        bias = torch.cat([attention.q_bias, attention.k_bias, attention.v_bias])
        attention.qkv.bias = nn.Parameter(bias, requires_grad=False)
        attention.q_bias = attention.k_bias = attention.v_bias = None
    return _attention_sites(_TOGETHER, name, attention)


def _parallel_block_sites(name: str, block: Any) -> Iterator[Site]:
    """One layer feeds both the MLP and attention, so the MLP's site is at its input side."""
    hidden, width, layer = block.in_split[0], sum(block.in_split), f"{name}.in_proj"
    yield Site("mlp", layer, channels=(0, hidden))
    yield Site("qkv", layer, 2 / 3, (hidden, width))
    yield Site("attention", name, at="softmax")


def _visformer_sites(name: str, attention: Any) -> Iterator[Site]:
    """The published methods edit the convolution's input. Its output is where q and k are."""
    yield Site("qkv", f"{name}.qkv", at="input")
    for site in _attention_sites(_TOGETHER, name, attention):
        yield replace(site, takes="map damping") if site.kind == "qkv" else site


def _class_attention_sites(name: str, attention: Any) -> Iterator[Site]:
    """The published methods leave the one query's own gradient alone."""
    yield Site("qkv", f"{name}.q", 1, takes="map damping")
    yield from _attention_sites({"k": 1, "v": 0}, name, attention)


def _mlp_site(name: str, mlp: nn.Module) -> Site:
    if isinstance(mlp, visformer.SpatialMlp):  # as in the published methods
        return Site("mlp", f"{name}.conv3", at="input")
    return Site("mlp", name)


ATTENTION_CLASSES: dict[type, Callable[[str, Any], Iterator[Site]]] = {
    Attention: _vit_sites,
    AttentionRope: _vit_sites,
    DiffAttention: _vit_sites,
    EvaAttention: _vit_sites,
    RelPosAttention: _vit_sites,
    HuggingFaceAttention: _vit_sites,
    ParallelScalingBlock: _parallel_block_sites,
    DiffParallelScalingBlock: _parallel_block_sites,
    cait.TalkingHeadAttn: partial(_attention_sites, _TOGETHER, talking_heads=True),
    cait.ClassAttn: _class_attention_sites,
    convit.GPSA: partial(_attention_sites, _VALUE_APART),
    convit.MHSA: partial(_attention_sites, _TOGETHER),
    swin_transformer.WindowAttention: partial(_attention_sites, _TOGETHER),
    tnt.Attention: partial(_attention_sites, _VALUE_APART),
    visformer.Attention: _visformer_sites,
}
_FAMILIES: dict[type, Family] = {
    pit.PoolingVisionTransformer: "pit",
    cait.Cait: "cait",
    visformer.Visformer: "visformer",
}


def find_sites(model: nn.Module) -> tuple[list[Site], set[str]]:
    """The model's sites in depth order, and the attention classes whose sites are unknown."""
    blocks: dict[str, list[Site]] = defaultdict(list)
    unknown: set[str] = set()

    def visit(name: str, module: nn.Module, block: str | None, traits: dict[str, Any]) -> None:
        class_name = type(module).__name__
        traits = traits | _traits(module)
        if re.search("Block|Layer$", class_name):
            block = name
        owner = name.rpartition(".")[0] if block is None else block
        if type(module) in ATTENTION_CLASSES:
            found = ATTENTION_CLASSES[type(module)](name, module)
            blocks[owner] += [replace(site, **traits) for site in found]
        elif isinstance(module, torch.jit.ScriptModule):
            pass  # compiled, so its layers take no hooks
        elif name.rpartition(".")[2] in ("mlp", "mlp_in"):
            blocks[owner].append(replace(_mlp_site(name, module), **traits))
        elif "AttentionPool" in class_name or isinstance(module, RelPosMlp):
            pass  # a head or a position bias, whose MLP belongs to no block
        elif re.search("Attention|Attn", class_name) and not hasattr(module, "attn"):
            unknown.add(class_name)
        else:
            for child_name, child in module.named_children():
                visit(f"{name}.{child_name}".lstrip("."), child, block, traits)

    visit("", model, None, {})
    # Visformer's first stage has no attention, and no method edits it.
    kept = {name: sites for name, sites in blocks.items() if any(s.kind == "qkv" for s in sites)}
    class_blocks = [
        n for n in kept if isinstance(model.get_submodule(n), cait.LayerScaleBlockClassAttn)
    ]
    for name in class_blocks[:-1]:  # the published methods edit only the last
        kept[name] = [replace(site, takes="no rules") for site in kept[name]]
    # The last block whose patch tokens a later block attends to.
    for feature in [name for name in list(kept)[:-1] if name not in class_blocks][-1:]:
        kept[feature].append(
            replace(
                kept[feature][-1],
                kind="feature",
                layer=feature,
                channels=None,
                at="output",
            )
        )
    numbered = enumerate(kept.values())
    return [replace(s, block=n, depth=len(kept)) for n, sites in numbered for s in sites], unknown


def _traits(module: nn.Module) -> dict[str, Any]:
    """What a model tells every site inside it."""
    traits: dict[str, Any] = {}
    in_embeddings = hasattr(getattr(module, "embeddings", None), "distillation_token")
    if in_embeddings or getattr(module, "head_dist", None) is not None:
        traits["distillation_token"] = 1
    for model_class, family in _FAMILIES.items():
        if isinstance(module, model_class):
            traits |= {"family": family, "channels_first": family == "visformer"}
    return traits
