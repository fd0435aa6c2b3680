"""The surrogate's arithmetic."""

import torch

from cogo_engine.devices import has_native_bf16, has_onednn
from cogo_engine.errors import CogoError

PRECISIONS = {
    "fp32": torch.float32,
    "bf16": torch.bfloat16,
    "fp16": torch.float16,
    "int8": torch.int8,
}

FASTEST = "fastest"
"""`auto`, for work on which int8 costs no measurable success, as docs/results.md shows."""
INT8_WEIGHTS = {
    "vit_small_patch16_224.augreg_in21k_ft_in1k": "ViT-S/16",
    "vit_base_patch16_224.augreg2_in21k_ft_in1k": "ViT-B/16",
}
# Against bf16, int8 saves less, and only wide layers are known to repay its rounding.
_FASTER_THAN_BF16 = {"ViT-B/16"}
_INT8_LEAST_LEVELS = 4


def fastest_if_safe(name: str, levels: int, targeted: bool) -> str:
    return FASTEST if name == "auto" and levels >= _INT8_LEAST_LEVELS and not targeted else name


def int8_weights(device: torch.device) -> dict[str, str]:
    """Those on which int8 is the fastest there."""
    if not has_onednn(device):
        return {}
    if not has_native_bf16(device):
        return INT8_WEIGHTS
    return {name: title for name, title in INT8_WEIGHTS.items() if title in _FASTER_THAN_BF16}


def resolve_precision(name: str, device: torch.device, model: str | None = None) -> str:
    name = name.lower()
    if name == FASTEST and model in int8_weights(device):
        return "int8"
    if name in ("auto", FASTEST):
        return "bf16" if has_native_bf16(device) else "fp32"
    if name == "int8" and not has_onednn(device):
        raise CogoError("An int8 surrogate needs an x86 CPU with AVX2. Use --precision auto.")
    if name not in PRECISIONS:
        raise CogoError(f"Precision '{name}' is not supported. Use auto, fp32, bf16, fp16 or int8.")
    return name


def float_type(dtype: torch.dtype, device: torch.device) -> torch.dtype:
    """In int8, all but the linear layers' products stays in the device's fastest floats."""
    return PRECISIONS[resolve_precision("auto", device)] if dtype == torch.int8 else dtype
