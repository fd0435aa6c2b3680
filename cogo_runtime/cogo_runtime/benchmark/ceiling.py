"""The most arithmetic that a device does in a second, and how much a gradient pass needs."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import torch
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

from cogo_runtime.attacks.losses import feature_distance
from cogo_runtime.benchmark.clock import timed_for
from cogo_runtime.models.classifier import Classifier
from cogo_runtime.surrogate.kernels import tune
from cogo_runtime.surrogate.model import Surrogate
from cogo_runtime.surrogate.quantised import IntegerMatrix

_SHAPES = {
    "cpu": [(1024, 768, 3072), (2048, 2048, 2048)],
    "cuda": [(65536, 768, 3072), (8192, 8192, 8192)],
}
"""Rows, inputs and outputs: a ViT's MLP, and a large square."""


def gemm_ceiling(device: torch.device, dtype: torch.dtype, seconds: float) -> float:
    """GFLOP/s of the fastest single product, over shapes and kernels."""
    return max(
        2 * rows * inputs * outputs / min(timed_for(product, device, seconds / 4)) / 1e9
        for rows, inputs, outputs in _SHAPES[device.type]
        for product in _products(rows, inputs, outputs, device, dtype)
    )


def _products(
    rows: int, inputs: int, outputs: int, device: torch.device, dtype: torch.dtype
) -> Iterator[Callable[[], object]]:
    generator = torch.Generator(device).manual_seed(0)
    values, weight = (
        torch.randn(count, inputs, device=device, generator=generator) for count in (rows, outputs)
    )
    if dtype == torch.int8:
        yield partial(IntegerMatrix.of(weight).product, (values * 32 + 128).byte(), torch.float32)
        return
    values, weight = values.to(dtype), weight.to(dtype)
    yield partial(torch.mm, values, weight.T)
    linear = nn.Linear(inputs, outputs, bias=False, device="meta")
    linear.weight = nn.Parameter(weight, requires_grad=False)
    tune(layers := nn.Sequential(linear), device, dtype)
    yield partial(layers, values)


def pass_gflop(classifiers: Sequence[Classifier], device: torch.device) -> float:
    """In the products and convolutions that one image's forward and backward pass really runs."""
    # Portable, since the counter does not know oneDNN's operators or every fused attention.
    model = Surrogate(classifiers, device, torch.float32, hashed=False, portable=True)
    image, anything = model.probe_image(), torch.ones(1, model.classes, device=device)
    with FlopCounterMode(display=False) as counter:
        model.gradient(image, anything, feature_distance, {})
    return counter.get_total_flops() / 1e9
