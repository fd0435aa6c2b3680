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


def resolve_precision(name: str, device: torch.device) -> str:
    name = name.lower()
    if name == "auto":
        return "bf16" if has_native_bf16(device) else "fp32"
    if name == "int8" and not has_onednn(device):
        raise CogoError("An int8 surrogate needs an x86 CPU with AVX2. Use --precision auto.")
    if name not in PRECISIONS:
        raise CogoError(f"Precision '{name}' is not supported. Use auto, fp32, bf16, fp16 or int8.")
    return name


def float_type(dtype: torch.dtype, device: torch.device) -> torch.dtype:
    """In int8, all but the linear layers' products stays in the device's fastest floats."""
    return PRECISIONS[resolve_precision("auto", device)] if dtype == torch.int8 else dtype
