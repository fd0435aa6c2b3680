"""CaiT's attention. timm copies the whole map to mix its heads, and then copies it back."""

from typing import Any

import torch
from timm.models.cait import TalkingHeadAttn
from torch import Tensor, nn

from cogo_runtime.surrogate.authorship import is_plain_library_code


def is_talking_heads(layer: nn.Module) -> bool:
    return type(layer) is TalkingHeadAttn and is_plain_library_code(layer)


class TalkingHeads(nn.Module):
    """Its layers keep their names, since they are sites."""

    def __init__(self, attention: Any) -> None:
        super().__init__()
        self.heads, self.scale = attention.num_heads, attention.scale
        self.qkv, self.attn_drop, self.proj = attention.qkv, attention.attn_drop, attention.proj
        # The first mixing's bias is left out, as the softmax ignores it.
        self.before_softmax = attention.proj_l.weight
        self.after_softmax = attention.proj_w.weight
        self.bias = attention.proj_w.bias[:, None]

    def forward(self, tokens: Tensor) -> Tensor:
        batch = tokens.shape[0]
        parts = self.qkv(tokens).unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        query, key, value = parts.unbind()
        scores = (query * self.scale) @ key.mT
        mixed = torch.bmm(self.before_softmax.expand(batch, -1, -1), scores.flatten(2))
        weights = mixed.view_as(scores).softmax(-1).flatten(2)
        mixed = torch.baddbmm(self.bias, self.after_softmax.expand(batch, -1, -1), weights)
        attended = self.attn_drop(mixed.view_as(scores)) @ value
        return self.proj(attended.transpose(1, 2).flatten(2))
