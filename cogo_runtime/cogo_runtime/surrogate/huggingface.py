"""Hugging Face's ViT attention as timm's, so that the same weights give the same attack."""

from typing import Any

import torch
from timm.layers import Attention
from torch import Tensor, nn

_PLAIN_ATTENTION = (
    "ViTAttention",
    "DeiTAttention",
    "Dinov2Attention",
    "Dinov2WithRegistersAttention",
)


def is_huggingface_attention(layer: nn.Module) -> bool:
    """By name, since transformers is optional and slow to import."""
    projections = (getattr(layer, f"{name}_proj", None) for name in "qkvo")
    return (
        type(layer).__module__.startswith("transformers.")
        and type(layer).__name__ in _PLAIN_ATTENTION
        and all(type(each) is nn.Linear for each in projections)
    )


class HuggingFaceAttention(Attention):
    """Has q, k and v in one layer, which is one site and one matrix product."""

    def __init__(self, original: Any) -> None:
        parts = original.q_proj, original.k_proj, original.v_proj
        heads = original.q_proj.out_features // original.head_dim
        with torch.device("meta"):
            super().__init__(
                original.q_proj.in_features,
                num_heads=heads,
                attn_head_dim=original.head_dim,
                qkv_bias=original.q_proj.bias is not None,
            )
        assert self.qkv is not None
        for name, _ in list(self.qkv.named_parameters()):
            joined = torch.cat([getattr(part, name) for part in parts])
            setattr(self.qkv, name, nn.Parameter(joined, requires_grad=False))
        self.proj = original.o_proj
        self.eval()

    def forward(  # type: ignore[override]
        self, tokens: Tensor, attention_mask: Tensor | None = None, **_options: object
    ) -> tuple[Tensor, None]:
        return super().forward(tokens, attention_mask), None
