"""Exports a function that runs a backward pass, as one graph of standard operators."""

import sys
from collections.abc import Callable, Mapping, Sequence
from itertools import count
from typing import Any

import onnx_ir as ir
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn.attention import SDPBackend, sdpa_kernel

from cogo_export.exporter import TRACED_BATCH, quiet_exporter, to_onnx

aten: Any = torch.ops.aten


def export_gradient(
    function: Callable[..., Sequence[Tensor]], example: Mapping[str, Tensor], outputs: Sequence[str]
) -> ir.Model:
    """`function` may call `torch.autograd.grad`. Every tensor's first axis is the batch."""
    # The tracer takes two input axes of equal length for one and the same.
    lengths = {length for tensor in example.values() for length in tensor.shape[1:]}
    batch = next(n for n in count(TRACED_BATCH) if n not in lengths)
    inputs = {name: torch.cat([tensor[:1]] * batch) for name, tensor in example.items()}
    # The ONNX exporter cannot follow autograd, so the backward pass is first recorded as plain ops.
    record = make_fx(
        lambda tensors: tuple(function(*tensors)),
        _decompositions(),
        tracing_mode="symbolic",
        _allow_non_fake_inputs=True,
    )
    with quiet_exporter(), sdpa_kernel(SDPBackend.MATH):
        recorded = record(list(inputs.values()))
    return to_onnx(_Positional(recorded).eval(), inputs, outputs, fuse=False)


class _Positional(torch.nn.Module):
    def __init__(self, recorded: torch.fx.GraphModule) -> None:
        super().__init__()
        self.recorded = recorded

    def forward(self, *tensors: Tensor) -> tuple[Tensor, ...]:
        return self.recorded(list(tensors))


def _decompositions() -> dict[Any, Callable[..., Any]]:
    return {
        aten.native_layer_norm.default: _layer_norm,
        aten.convolution_backward.default: _convolution_backward,
        # TensorRT lacks the ONNX operators that these would become.
        aten.logsumexp.default: _log_sum_exp,
        aten.scatter_add.default: _scatter_add,
        aten.slice_backward.default: _slice_backward,
        aten.select_backward.default: _select_backward,
    }


def _log_sum_exp(values: Tensor, axes: list[int], keepdim: bool = False) -> Tensor:
    largest = values.amax(axes, keepdim=True)
    result = (values - largest).exp().sum(axes, keepdim=True).log() + largest
    return result if keepdim else result.squeeze(axes)


def _scatter_add(base: Tensor, axis: int, indices: Tensor, values: Tensor) -> Tensor:
    slots = torch.arange(base.shape[axis])
    indices, values = (x.movedim(axis, -1)[..., None] for x in (indices, values))
    return base + ((indices == slots).to(values.dtype) * values).sum(-2).movedim(-1, axis)


def _slice_backward(
    gradient: Tensor, shape: list[int], axis: int, start: int, stop: int, step: int
) -> Tensor:
    if start == 0 and stop >= sys.maxsize and step == 1:  # the batch axis must stay symbolic
        return gradient
    if step != 1:
        return NotImplemented
    start, stop, _ = slice(start, stop).indices(int(shape[axis]))
    later_axes = [0, 0] * (len(shape) - 1 - axis % len(shape))
    return F.pad(gradient, [*later_axes, start, int(shape[axis]) - stop])


def _select_backward(gradient: Tensor, shape: list[int], axis: int, index: int) -> Tensor:
    index %= int(shape[axis])
    return _slice_backward(gradient.unsqueeze(axis), shape, axis, index, index + 1, 1)


def _layer_norm(
    values: Tensor, shape: Sequence[int], weight: Tensor | None, bias: Tensor | None, eps: float
) -> tuple[Tensor, Tensor, Tensor]:
    """TensorRT rejects a LayerNormalization that also outputs the statistics for backward."""
    axes = list(range(-len(shape), 0))
    mean = values.mean(axes, keepdim=True)
    centred = values - mean
    inverse_deviation = ((centred * centred).mean(axes, keepdim=True) + eps).rsqrt()
    result = centred * inverse_deviation
    result = result if weight is None else result * weight
    return result if bias is None else result + bias, mean, inverse_deviation


def _convolution_backward(
    gradient: Tensor,
    inputs: Tensor,
    weight: Tensor,
    _bias_sizes: object,
    stride: list[int],
    padding: list[int],
    dilation: list[int],
    transposed: bool,
    _output_padding: object,
    groups: int,
    _wanted: object,
) -> tuple[Tensor, None, None]:
    """Only the input's gradient, as the weights are frozen."""
    if transposed or inputs.ndim != 4:
        raise NotImplementedError("only plain 2-D convolutions have an exported backward pass")
    axes = zip(inputs.shape[2:], weight.shape[2:], stride, padding, dilation, strict=True)
    left_over = [int((n + 2 * pad - gap * (k - 1) - 1) % step) for n, k, step, pad, gap in axes]
    back = F.conv_transpose2d(gradient, weight, None, stride, padding, left_over, groups, dilation)
    return back, None, None
