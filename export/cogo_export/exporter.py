"""PyTorch's ONNX exporter, set up for graphs that both ONNX Runtime and TensorRT accept."""

import logging
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import onnx_ir as ir
import torch
from onnx_ir.passes import common as passes
from torch import Tensor, nn

# Later opsets fuse attention into an operator that TensorRT cannot build in fp32.
OPSET = 20
# An example batch of 1, or one equal to the channel count, silently fixes the batch axis.
TRACED_BATCH = 2
_MAX_EMBEDDED_BYTES = 1900 << 20  # protobuf holds 2 GiB
_TIDY = ir.passes.Sequential(
    passes.RemoveUnusedNodesPass(),
    passes.LiftConstantsToInitializersPass(lift_all_constants=True, size_limit=0),
    passes.DeduplicateInitializersPass(),
    passes.CommonSubexpressionEliminationPass(),
)


def to_onnx(
    module: nn.Module, inputs: Mapping[str, Tensor], outputs: Sequence[str], fuse: bool = True
) -> ir.Model:
    """Every input and output gets one free batch axis.

    `fuse` folds batch norms into convolutions and the like, in time quadratic in the graph's size.
    """
    from onnxscript.optimizer import fold_constants  # slow to import, and cached graphs need none

    shapes, batch = torch.export.ShapesCollection(), torch.export.Dim("batch")
    for tensor in inputs.values():
        shapes[tensor] = {0: batch}
    arguments = tuple(inputs.values())
    with quiet_exporter():
        program: Any = torch.onnx.export(
            module,
            arguments,
            input_names=list(inputs),
            output_names=list(outputs),
            dynamic_shapes=shapes.dynamic_shapes(module, arguments),
            opset_version=OPSET,
            dynamo=True,
            optimize=fuse,
            verbose=False,
        )
        model: ir.Model = program.model
        if not fuse:
            fold_constants(model)
            _TIDY(model)
    for value in model.graph.inputs:
        if value.shape is None or value.shape.is_static(0):
            raise RuntimeError(f"the model's code fixes the batch size of '{value.name}'")
    # Each node would carry a stack trace, with the paths of this machine.
    passes.ClearMetadataAndDocStringPass()(model)
    return model


def save_onnx(model: ir.Model, path: Path, weights_apart: bool = False) -> None:
    """The weights go to `<name>.data` if asked, or if they do not fit in one file."""
    weights = (value.const_value for value in model.graph.initializers.values())
    is_large = sum(tensor.nbytes for tensor in weights if tensor is not None) > _MAX_EMBEDDED_BYTES
    apart = f"{path.name}.data" if weights_apart or is_large else None
    ir.save(model, path, format="protobuf", external_data=apart)


@contextmanager
def quiet_exporter() -> Iterator[None]:
    """The exporter warns about its own internals; the parity check is what judges the result."""
    previous = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(previous)
