"""Exports a model's forward pass."""

import copy

import onnx_ir as ir
import torch
from torch import Tensor, nn

from cogo_export.exporter import TRACED_BATCH, to_onnx


class _InHalf(nn.Module):
    """Takes and returns float32, so that callers need not know."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.model = copy.deepcopy(module).half()

    def forward(self, inputs: Tensor) -> Tensor:
        return self.model(inputs.half()).float()


def export_forward(module: nn.Module, input_shape: tuple[int, ...], half: bool = False) -> ir.Model:
    """A graph from `inputs` [batch, *input_shape] to `logits`."""
    example = torch.zeros(TRACED_BATCH, *input_shape)
    return to_onnx(_InHalf(module).eval() if half else module, {"inputs": example}, ["logits"])
