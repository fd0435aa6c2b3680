"""What an ONNX file says about itself, read without a runtime."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import onnx_ir as ir
import torch
from onnx_ir.tensor_adapters import to_torch_dtype

from cogo_engine.errors import CogoError, brief
from cogo_engine.hashing import hash_file, hash_values
from cogo_engine.session import Port

Precision = Literal["fp32", "fp16", "int8"]

METADATA_KEY = "cogo_runtime"
_MAX_BYTES = 2 << 30  # protobuf's own limit
_HALF_TYPES = {ir.DataType.FLOAT16, ir.DataType.BFLOAT16}
_INTEGER_OPERATORS = ("Quantize", "Dequantize", "QLinear", "Integer", "QGemm", "NBits")


@dataclass(frozen=True)
class OnnxGraph:
    path: Path
    inputs: list[Port]
    outputs: list[Port]
    precision: Precision
    """The narrowest arithmetic in it."""
    metadata: str | None
    """What our exporter wrote."""
    weight_files: list[str]
    content_hash: str
    """Covers the weight files too."""


def read_onnx(path: Path) -> OnnxGraph:
    model = _load(path)
    graph = model.graph
    weights = [value.const_value for g in model.graphs() for value in g.initializers.values()]
    operators = set()
    for node in graph.all_nodes():
        operators.add(node.op_type)
        weights += [a.value for a in node.attributes.values() if a.type == ir.AttributeType.TENSOR]
    precision: Precision = "fp32"
    if any(word in operator for word in _INTEGER_OPERATORS for operator in operators):
        precision = "int8"
    elif any(tensor is not None and tensor.dtype in _HALF_TYPES for tensor in weights):
        precision = "fp16"
    locations = sorted({str(t.location) for t in weights if isinstance(t, ir.ExternalTensor)})
    hashes = [hash_file(path), *(hash_file(_weight_file(path, x)) for x in locations)]
    return OnnxGraph(
        path,
        # Old exporters list the weights among the inputs.
        [_port(value) for value in graph.inputs if value.name not in graph.initializers],
        [_port(value) for value in graph.outputs],
        precision,
        model.metadata_props.get(METADATA_KEY),
        locations,
        hash_values(*hashes) if locations else hashes[0],
    )


def _load(path: Path) -> ir.Model:
    if path.stat().st_size > _MAX_BYTES:
        raise CogoError(f"{path}: over ONNX's limit of 2 GiB. Save it with external weights.")
    try:
        model = ir.load(path, format="protobuf")
    except OSError:
        raise
    except Exception as error:
        raise CogoError(
            f"{path}: cannot be read as ONNX: {brief(error)}. Check that the file is whole, and "
            "not a Git LFS pointer."
        ) from error
    if not model.opset_imports:
        raise CogoError(
            f"{path}: it names no ONNX opset, so it is empty or older than any runtime supports. "
            "Export the model again with a current opset."
        )
    return model


def _weight_file(path: Path, location: str) -> Path:
    file = path.parent / location
    if Path(location).is_absolute() or ".." in Path(location).parts or not file.is_file():
        raise CogoError(
            f"{path}: its weights are in '{location}', which is not in the same folder. "
            "Copy that file there too."
        )
    return file


def _port(value: ir.Value) -> Port:
    dtype: torch.dtype | None = None
    if isinstance(value.type, ir.TensorType) and value.type.dtype != ir.DataType.STRING:
        dtype = to_torch_dtype(value.type.dtype)
    shape = tuple(n if isinstance(n, int) and n > 0 else None for n in value.shape or ())
    return Port(value.name or "", dtype, shape)
