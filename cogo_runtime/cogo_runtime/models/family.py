"""The family of a timm or Hugging Face model, by which reports group their means."""

import re

from torch import nn

from cogo_engine.target import Family

_LIBRARIES = ("timm.", "transformers.", "torch.nn.")
_QUERY_LAYERS = {"q", "qk", "qkv", "q_norm", "query"}
# CLIP's ResNets end in one, and have no attention before it.
_POOLING_HEAD = re.compile(r"AttentionPool(2d|Latent|Prr)$")


def family_of(module: nn.Module) -> Family:
    # AdvProp (`ap_in1k`) keeps only its clean batch statistics, so it is no defence.
    tag = getattr(module, "pretrained_cfg", {}).get("tag") or ""
    if "adv" in tag.split("_"):
        return "defended"
    if any(map(_is_self_attention, module.modules())):
        return "vit"
    return "cnn" if any(map(_slides_over_the_image, module.modules())) else "other"


def _is_self_attention(layer: nn.Module) -> bool:
    kind = type(layer)
    if _POOLING_HEAD.search(kind.__name__):
        return False
    # These libraries call no squeeze-excite gate "Attention", but other people's code may.
    is_named_so = "Attention" in kind.__name__ and kind.__module__.startswith(_LIBRARIES)
    return is_named_so or any(name in _QUERY_LAYERS for name, _ in layer.named_children())


def _slides_over_the_image(layer: nn.Module) -> bool:
    """Mixers and PoolFormers have convolutions too, but only to cut the image into patches."""
    return isinstance(layer, nn.Conv2d) and max(layer.kernel_size) > 1 and max(layer.stride) == 1
