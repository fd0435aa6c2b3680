"""A linear layer whose products, forward and backward, are in 8-bit integers."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor, nn

# Without VNNI, x86 sums pairs of products in 16 bits, which 8-bit weights would overflow.
_WEIGHT_LIMIT = 63
_INPUT_LIMIT = 126  # bf16's rounding could take 127 to 128
_ZERO = 128  # oneDNN is fastest on unsigned inputs
_SMALLEST = 1e-30

_is_unrounded = ContextVar("is_unrounded", default=False)


@contextmanager
def unrounded() -> Iterator[None]:
    """Quantised layers use their float weights inside it, in this thread."""
    token = _is_unrounded.set(True)
    try:
        yield
    finally:
        _is_unrounded.reset(token)


def quantise_rows(values: Tensor, limit: int) -> tuple[Tensor, Tensor]:
    """Whole numbers up to `limit`, and the factor for each row that gives the values back."""
    scratch = values.abs()
    # Positive floats are in the order of their bits, and integers compare faster than bf16.
    bits = scratch.view(torch.int16 if values.itemsize == 2 else torch.int32)
    unit = bits.amax(-1, keepdim=True).view(values.dtype).clamp_min(_SMALLEST) / limit
    return torch.div(values, unit, out=scratch).round_().to(torch.int8), unit


@dataclass(frozen=True)
class IntegerMatrix:
    packed: Tensor
    units: Tensor
    zeros: Tensor

    @classmethod
    def of(cls, weight: Tensor) -> Self:
        """`weight` is [outputs, inputs], with a scale for each output."""
        whole, units = quantise_rows(weight.float().contiguous(), _WEIGHT_LIMIT)
        packed = torch.ops.onednn.qlinear_prepack(whole, None)
        return cls(packed, units.flatten(), torch.zeros(len(whole), dtype=torch.int64))

    def product(self, unsigned: Tensor, dtype: torch.dtype) -> Tensor:
        weights = self.packed, self.units, self.zeros
        return torch.ops.onednn.qlinear_pointwise(
            unsigned, 1.0, _ZERO, *weights, None, 1.0, 0, dtype, "none", [], ""
        )

    def __call__(self, inputs: Tensor, bias: Tensor | None) -> Tensor:
        """Each token has its own scale, so no image's result depends on another's."""
        whole, unit = quantise_rows(inputs.reshape(-1, inputs.shape[-1]), _INPUT_LIMIT)
        result = self.product(whole.view(torch.uint8).bitwise_xor_(_ZERO), inputs.dtype)
        if bias is None:
            result.mul_(unit)
        else:
            torch.addcmul(bias, result, unit, out=result)
        return result.view(*inputs.shape[:-1], -1)


class _IntegerProduct(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, layer: "QuantisedLinear") -> Tensor:
        ctx.layer = layer
        # Detached, as autograd forbids in-place work on a view that a Function returns.
        return layer.matrix(inputs, layer.cast_bias).detach()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return ctx.layer.transpose(gradient, None), None


class QuantisedLinear(nn.Module):
    """Frozen. It takes and returns floats of `dtype`."""

    def __init__(self, linear: nn.Linear, dtype: torch.dtype) -> None:
        super().__init__()
        # Kept for modules that read a child's weights instead of calling it.
        self.weight, self.bias = linear.weight, linear.bias
        self.in_features, self.out_features = linear.in_features, linear.out_features
        self.matrix, self.transpose = map(IntegerMatrix.of, (linear.weight, linear.weight.T))
        self.cast_bias = None if linear.bias is None else linear.bias.detach().to(dtype)
        self._dtype = dtype

    def forward(self, inputs: Tensor) -> Tensor:
        if _is_unrounded.get():
            return nn.functional.linear(inputs, self.weight, self.bias)
        return _IntegerProduct.apply(inputs.to(self._dtype), self)
