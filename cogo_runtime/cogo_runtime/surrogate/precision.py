"""The surrogate's arithmetic."""

import torch

from cogo_engine.devices import has_native_bf16
from cogo_engine.errors import CogoError

PRECISIONS = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


def resolve_precision(name: str, device: torch.device) -> str:
    name = name.lower()
    if name == "auto":
        return "bf16" if has_native_bf16(device) else "fp32"
    if name not in PRECISIONS:
        raise CogoError(f"Precision '{name}' is not supported. Use auto, fp32, bf16 or fp16.")
    return name
