"""Scoring with eager PyTorch in fp32: the reference for every other back end."""

import torch
from torch import Tensor, nn


class TorchRunner:
    backend = "torch"

    def __init__(self, module: nn.Module, device: torch.device) -> None:
        self.device = device
        self._module = module.to(device, torch.float32).eval()

    def __call__(self, inputs: Tensor) -> Tensor:
        # cuDNN rounds convolutions to TF32 unless told not to.
        with (
            torch.no_grad(),
            torch.autocast(self.device.type, enabled=False),
            torch.backends.cudnn.flags(enabled=True, allow_tf32=False),
        ):
            return self._module(inputs)
