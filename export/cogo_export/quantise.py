"""Symmetric int8 Q/DQ, the one form that both ONNX Runtime and TensorRT accept.

Convolutions and linear layers run in int8. Norms, attention, residual sums, the patch embedding and
the head stay in float32.
"""

from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np
import onnx_ir as ir
from onnx_ir.passes.common import RemoveUnusedNodesPass
from torch import Tensor

from cogo_export.calibration import Channels, measure_channels

_LEVELS = 127
# With 8-bit weights, x86 CPUs without VNNI overflow their 16-bit sums and give other answers.
_WEIGHT_LEVELS = 63
_LARGEST_BIAS = 2**30  # runtimes keep it as an int32, in units of the product's step
_SMALLEST_PEAK = 1e-5


def quantise(model: ir.Model, batches: Iterable[Tensor]) -> int:
    """Calibrates on `batches` and rewrites the model. Returns the number of int8 layers."""
    convolutions = list(filter(_is_convolution, model.graph))
    linears = list(filter(_is_linear, model.graph))
    axes = {_input(node): -1 for node in linears}
    axes |= {value: 1 for n in convolutions for value in (_input(n), _after_clipping(n))}
    if not axes:
        return 0
    # Ranges are peaks, as clipping them made ResNet-50 worse and ViT-B no better.
    measured = measure_channels(model, axes, batches)
    for channels in measured.values():
        channels.peaks = np.maximum(channels.peaks, _SMALLEST_PEAK)
    layers = [(n, measured[_input(n)], measured[_after_clipping(n)]) for n in convolutions]
    rewriter = _Rewriter(model.graph)
    for node in linears:
        rewriter.linear(node, measured[_input(node)].peaks)
    for layer in layers:
        rewriter.convolution(*layer)
    model.graph.sort()
    RemoveUnusedNodesPass()(model)
    return len(convolutions) + len(linears)


def _constant(node: ir.Node, index: int) -> Any:
    value = node.inputs[index] if index < len(node.inputs) else None
    return None if value is None or value.const_value is None else value.const_value.numpy()


def _input(node: ir.Node) -> ir.Value:
    assert node.inputs[0] is not None
    return node.inputs[0]


def _is_linear(node: ir.Node) -> bool:
    return node.op_type == "MatMul" and np.ndim(_constant(node, 1)) == 2


def _is_convolution(node: ir.Node) -> bool:
    if node.op_type != "Conv" or (weight := _constant(node, 1)) is None:
        return False
    kernel = weight.shape[2:]
    return min(kernel) == 1 or tuple(node.attributes.get_ints("strides", ())) != kernel


def _after_clipping(node: ir.Node) -> ir.Value:
    """What a ReLU cuts off needs none of the range."""
    readers = node.outputs[0].consumers()
    is_clipped = len(readers) == 1 and readers[0].op_type in ("Relu", "Clip")
    return (readers[0] if is_clipped else node).outputs[0]


class _Rewriter:
    def __init__(self, graph: ir.Graph) -> None:
        self._graph = graph
        self._roundings: Counter[ir.Value] = Counter()

    def linear(self, node: ir.Node, peaks: np.ndarray) -> None:
        """A ViT's few huge channels would take the whole range, so the weights take a share."""
        weight = _constant(node, 1)
        gains = np.sqrt(np.maximum(np.abs(weight).max(1), _SMALLEST_PEAK) / peaks)
        levelled = self._add("Mul", _input(node), self._store(gains))
        node.replace_input_with(0, self._rounded(levelled, (peaks * gains).max() / _LEVELS))
        self._round_weight(node, weight / gains[:, None], axis=1)

    def convolution(self, node: ir.Node, inputs: Channels, outputs: Channels) -> None:
        # ONNX Runtime merges equal Q nodes, and then runs none of their readers in int8.
        step = inputs.peaks.max() / _LEVELS * (1 + self._roundings[_input(node)] / 1024)
        self._roundings[_input(node)] += 1
        node.replace_input_with(0, self._rounded(_input(node), step))
        weight, bias = _constant(node, 1), _constant(node, 2)
        bias = np.zeros(len(weight), np.float32) if bias is None else bias
        lost = self._round_weight(node, weight, axis=0, finest=np.abs(bias) / step / _LARGEST_BIAS)
        # The bias makes up for what rounding the weights takes from the mean output.
        groups = node.attributes.get_int("group", 1)
        by_group = lost.reshape(groups, -1, weight.shape[1], weight[0, 0].size).sum(3)
        shift = np.einsum("goi,gi->go", by_group, inputs.means.reshape(groups, -1)).ravel()
        node.resize_inputs(3)
        node.replace_input_with(2, self._store(bias + shift))
        # ONNX Runtime has no int8 convolution with a float result.
        readers = list(node.outputs[0].uses())
        rounded = self._rounded(node.outputs[0], outputs.peaks.max() / _LEVELS)
        for reader, index in readers:
            reader.replace_input_with(index, rounded)

    def _round_weight(
        self, node: ir.Node, weight: np.ndarray, axis: int, finest: Any = 0
    ) -> np.ndarray:
        """Returns the rounding error."""
        others = tuple(other for other in range(weight.ndim) if other != axis)
        peaks = np.maximum(np.abs(weight).max(others), _SMALLEST_PEAK)
        steps = np.maximum(peaks / _WEIGHT_LEVELS, finest).astype(np.float32)
        whole = np.round(weight / np.expand_dims(steps, others)).astype(np.int8)
        constants = map(self._store, (whole, steps, np.zeros(len(steps), np.int8)))
        node.replace_input_with(1, self._add("DequantizeLinear", *constants, axis=axis))
        return weight - whole * np.expand_dims(steps, others)

    def _rounded(self, value: ir.Value, step: float) -> ir.Value:
        grid = self._store(np.array(step, np.float32)), self._store(np.array(0, np.int8))
        return self._add("DequantizeLinear", self._add("QuantizeLinear", value, *grid), *grid)

    def _store(self, array: np.ndarray) -> ir.Value:
        name = f"int8_constant_{len(self._graph.initializers)}"
        value = ir.val(name, const_value=ir.tensor(array, name=name))
        self._graph.register_initializer(value)
        return value

    def _add(self, operator: str, *inputs: ir.Value, **attributes: int) -> ir.Value:
        name = f"int8_{operator}_{len(self._graph)}"
        node = ir.node(operator, inputs, attributes, outputs=[ir.val(name)], name=name)
        self._graph.append(node)
        return node.outputs[0]
