"""Faster layers that compute what the model's own layers do."""

from collections.abc import Callable
from typing import Any

import torch
from timm.models.deit import VisionTransformerDistilled
from timm.models.vision_transformer import Attention, Block, VisionTransformer
from torch import Tensor, nn

from cogo_engine.devices import has_onednn
from cogo_runtime.surrogate.authorship import is_unmodified
from cogo_runtime.surrogate.quantised import QuantisedLinear
from cogo_runtime.surrogate.talking_heads import TalkingHeads, is_talking_heads

# oneDNN chooses a weight layout for an expected number of rows; any other number still works.
_TYPICAL_ROWS = 2048


def tune(
    model: nn.Module, device: torch.device, dtype: torch.dtype, portable: bool = False
) -> None:
    """Rewrites a frozen model in place, for passes in `dtype` on `device`.

    A `portable` one keeps to operators that ONNX has.
    """
    _trim_last_block(model)
    replace_layers(model, _is_patch_convolution, PatchProjection)
    replace_layers(model, is_talking_heads, TalkingHeads)
    if has_onednn(device) and not portable and _onednn_supports(dtype):
        replace_layers(
            model, lambda layer: type(layer) is nn.Linear, lambda x: PackedLinear(x, dtype)
        )
    fused = not portable and _fused_attention_is_faster(device, dtype)
    for layer in model.modules():
        if "fused_attn" in vars(layer):
            layer.fused_attn = fused  # type: ignore[assignment]


def quantise(model: nn.Module, dtype: torch.dtype, head: str | None) -> bool:
    """Before `tune`, so that the patch projection, next to the image's gradient, stays exact.

    Returns whether there was a layer to change.
    """
    kept = head and model.get_submodule(head)
    replace_layers(
        model, lambda x: type(x) is nn.Linear and x is not kept, lambda x: QuantisedLinear(x, dtype)
    )
    return any(isinstance(layer, QuantisedLinear) for layer in model.modules())


def _fused_attention_is_faster(device: torch.device, dtype: torch.dtype) -> bool:
    # PyTorch's fused bf16 CPU kernel takes two to three times as long as plain products.
    return device.type != "cpu" or dtype != torch.bfloat16


def _onednn_supports(dtype: torch.dtype) -> bool:
    if dtype == torch.bfloat16:
        return torch.ops.mkldnn._is_mkldnn_bf16_supported()
    return dtype == torch.float32


def replace_layers(
    model: nn.Module, matches: Callable[[nn.Module], bool], build: Callable[[Any], nn.Module]
) -> None:
    for parent in list(model.modules()):
        for name, child in parent.named_children():
            # A user's hook or patched forward would be lost with the layer.
            if matches(child) and is_unmodified(child):
                setattr(parent, name, build(child))


class _PackedProduct(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, layer: "PackedLinear") -> Tensor:
        ctx.layer = layer
        return _onednn_linear(inputs, layer.packed, layer.packed_bias)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return _onednn_linear(gradient, ctx.layer.packed_transpose, None), None


def _onednn_linear(inputs: Tensor, packed: Tensor, bias: Tensor | None) -> Tensor:
    if inputs.numel() == inputs.shape[-1] and inputs.ndim > 1:
        # One row takes a kernel that rounds differently, so a lone image's result would differ.
        return _onednn_linear(torch.cat([inputs, inputs]), packed, bias)[:1].clone()
    return torch.ops.mkldnn._linear_pointwise(inputs, packed, bias, "none", [], "")


class PackedLinear(nn.Module):
    """A frozen linear layer on oneDNN, with its weights laid out once for each direction."""

    def __init__(self, linear: nn.Linear, dtype: torch.dtype) -> None:
        super().__init__()
        # Kept for modules that read a child's weights instead of calling it.
        self.weight, self.bias = linear.weight, linear.bias
        self.in_features, self.out_features = linear.in_features, linear.out_features
        weight = linear.weight.to(dtype)
        pack = torch.ops.mkldnn._reorder_linear_weight
        self.packed = pack(weight.contiguous(), _TYPICAL_ROWS)
        self.packed_transpose = pack(weight.T.contiguous(), _TYPICAL_ROWS)
        self.packed_bias = None if linear.bias is None else linear.bias.detach().to(dtype)

    def forward(self, inputs: Tensor) -> Tensor:
        return _PackedProduct.apply(inputs.to(self.packed.dtype), self)


def _is_patch_convolution(layer: nn.Module) -> bool:
    return (
        type(layer) is nn.Conv2d
        and layer.kernel_size == layer.stride
        and min(layer.kernel_size) >= 8
        and (layer.padding, layer.dilation, layer.groups) == ((0, 0), (1, 1), 1)
    )


class PatchProjection(nn.Module):
    """A convolution over patches that do not overlap, as one matrix product."""

    def __init__(self, convolution: nn.Conv2d) -> None:
        super().__init__()
        self.weight, self.bias = convolution.weight, convolution.bias
        self.patch_height, self.patch_width = convolution.kernel_size
        weight = convolution.weight.flatten(1)
        self.linear = nn.Linear(weight.shape[1], weight.shape[0], device="meta")
        self.linear.weight = nn.Parameter(weight, requires_grad=False)
        self.linear.bias = convolution.bias  # type: ignore[assignment]

    def forward(self, images: Tensor) -> Tensor:
        rows, columns = images.shape[2] // self.patch_height, images.shape[3] // self.patch_width
        images = images[:, :, : rows * self.patch_height, : columns * self.patch_width]
        grid = images.unflatten(3, (columns, -1)).unflatten(2, (rows, -1))
        return self.linear(grid.permute(0, 2, 4, 1, 3, 5).flatten(3)).permute(0, 3, 1, 2)


class _LeadingTokens(nn.Module):
    def __init__(self, count: int) -> None:
        super().__init__()
        self.count = count

    def forward(self, tokens: Tensor) -> Tensor:
        return tokens[:, : self.count]


class HeadTokensBlock(nn.Module):
    """A last block that, once attention has mixed the tokens, keeps those that the head reads."""

    def __init__(self, block: Any, tokens: int) -> None:
        super().__init__()
        self.keep = _LeadingTokens(tokens)
        self.norm1, self.attn, self.ls1 = block.norm1, block.attn, block.ls1
        self.norm2, self.mlp, self.ls2 = block.norm2, block.mlp, block.ls2
        self.attn.proj = nn.Sequential(self.keep, self.attn.proj)
        self.skipped_tokens = 0

    def forward(self, tokens: Tensor) -> Tensor:
        self.skipped_tokens = tokens.shape[1] - self.keep.count
        kept = self.keep(tokens) + self.ls1(self.attn(self.norm1(tokens)))
        return kept + self.ls2(self.mlp(self.norm2(kept)))


def _trim_last_block(model: Any) -> None:
    # Only the last module of a chain is sure to have its output used whole and nothing else.
    while type(model) is nn.Sequential:
        model = model[-1]
    tokens = {VisionTransformer: 1, VisionTransformerDistilled: 2}.get(type(model))
    if not tokens or model.global_pool != "token" or model.attn_pool is not None:
        return
    last = model.blocks[-1]
    is_standard = type(last) is Block and type(last.attn) is Attention
    if is_standard and all(map(is_unmodified, model.modules())):
        model.blocks[-1] = HeadTokensBlock(last, tokens)
