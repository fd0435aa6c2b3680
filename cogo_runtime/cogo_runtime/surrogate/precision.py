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
"""`auto`, for work on which int8 is known to lose no success. docs/results.md has the evidence."""
INT8_WEIGHTS = (
    "vit_small_patch16_224.augreg_in21k_ft_in1k",
    "vit_base_patch16_224.augreg2_in21k_ft_in1k",
)
_INT8_LEAST_LEVELS = 4


def fastest_if_safe(name: str, levels: int, targeted: bool) -> str:
    return FASTEST if name == "auto" and levels >= _INT8_LEAST_LEVELS and not targeted else name


def resolve_precision(name: str, device: torch.device, model: str | None = None) -> str:
    name = name.lower()
    # int8's success has been checked only with fp32 between its products.
    is_checked = has_onednn(device) and not has_native_bf16(device)
    if name == FASTEST and is_checked and model in INT8_WEIGHTS:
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
