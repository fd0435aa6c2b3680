"""Choosing and describing the device."""

import os
import platform
import re
from contextlib import AbstractContextManager

import torch

from cogo_engine.errors import CogoError

CPU = torch.device("cpu")


def resolve_device(name: str | torch.device) -> torch.device:
    name = str(name).lower()
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    if name == "cpu":
        return CPU
    cuda = re.fullmatch(r"cuda(?::(\d+))?", name)
    if not cuda:
        raise CogoError(f"Unknown device '{name}'. Use auto, cpu, cuda or cuda:N.")
    count = torch.cuda.device_count()
    if int(cuda[1] or 0) >= count:
        raise CogoError(
            f"Device '{name}' was asked for, but PyTorch sees {count} CUDA devices. "
            "Use --device cpu, or run 'cogo doctor' to see what is missing."
        )
    return torch.device("cuda", int(cuda[1]) if cuda[1] else torch.cuda.current_device())


def made_current(device: torch.device) -> AbstractContextManager[object]:
    """Other CUDA libraries work on whichever GPU is the thread's current one."""
    return torch.cuda.device(device if device.type == "cuda" else -1)


def has_onednn(device: torch.device) -> bool:
    """With its x86 kernels."""
    is_built = device.type == "cpu" and torch.backends.mkldnn.is_available()
    # Capped below AVX2, it takes minutes for a pass in int8.
    cap = os.environ.get("ONEDNN_MAX_CPU_ISA") or os.environ.get("DNNL_MAX_CPU_ISA", "")
    return is_built and torch.cpu._is_avx2_supported() and cap.upper() not in ("SSE41", "AVX")


def has_native_bf16(device: torch.device) -> bool:
    """Emulated bf16 works everywhere but is slower than fp32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    return (
        torch.backends.mkldnn.is_available()
        and torch.cpu._is_avx512_bf16_supported()
        and torch.ops.mkldnn._is_mkldnn_bf16_supported()
    )


def describe_hardware(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    return f"{platform.machine()} CPU, {torch.backends.cpu.get_cpu_capability()}"


def describe_device(device: torch.device) -> str:
    threads = "" if device.type == "cuda" else f", {torch.get_num_threads()} threads"
    return describe_hardware(device) + threads
