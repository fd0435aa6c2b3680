"""Scoring with eager PyTorch in fp32: the reference for every other back end."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn


class TorchRunner:
    backend = "torch"

    def __init__(self, module: nn.Module, device: torch.device) -> None:
        self.device = device
        self._module = module.to(device, torch.float32).eval()

    def __call__(self, inputs: Tensor) -> Tensor:
        with torch.no_grad(), torch.autocast(self.device.type, enabled=False), _true_fp32():
            return self._module(inputs)


@contextmanager
def _true_fp32() -> Iterator[None]:
    """cuDNN rounds to TF32 by default, and the caller may have allowed it elsewhere too."""
    backends: Any = torch.backends
    kernels = (
        backends.cudnn.conv,
        backends.cuda.matmul,
        backends.mkldnn.conv,
        backends.mkldnn.matmul,
    )
    rounding = [(k, k.fp32_precision) for k in kernels if k.fp32_precision in ("tf32", "bf16")]
    for kernel, _ in rounding:
        kernel.fp32_precision = "ieee"
    try:
        yield
    finally:
        for kernel, precision in rounding:
            kernel.fp32_precision = precision
