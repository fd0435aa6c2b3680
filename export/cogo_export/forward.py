"""Exports a model's forward pass."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch
from torch import Tensor, nn

# Later opsets fuse attention into an operator that TensorRT cannot build in fp32.
OPSET = 20


def export_forward(module: nn.Module, example: Tensor, path: Path) -> None:
    """Writes `path`, with a free batch axis, and the weights in a file beside it."""
    # An example batch of 1, or one equal to the channel count, silently fixes the batch axis.
    pair = example[:1].repeat(2, 1, 1, 1)
    with _quiet_exporter():
        torch.onnx.export(
            module,
            (pair,),
            path,
            input_names=["inputs"],
            output_names=["logits"],
            dynamic_shapes=({0: torch.export.Dim("batch")},),
            opset_version=OPSET,
            dynamo=True,
            external_data=True,
            verbose=False,
        )


@contextmanager
def _quiet_exporter() -> Iterator[None]:
    """The exporter warns about its own internals; the parity check is what judges the result."""
    previous = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(previous)
