"""Measures a graph's activations on real inputs."""

import tempfile
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx_ir as ir
from torch import Tensor

from cogo_engine.devices import CPU
from cogo_engine.onnx_graph import read_onnx
from cogo_engine.onnx_session import OnnxSession
from cogo_export.exporter import save_onnx


@dataclass
class Channels:
    """One number for each channel of a value."""

    peaks: np.ndarray
    means: np.ndarray


def measure_channels(
    model: ir.Model, channel_axes: Mapping[ir.Value, int], batches: Iterable[Tensor]
) -> dict[ir.Value, Channels]:
    outputs, kept = model.graph.outputs, len(model.graph.outputs)
    outputs.extend([value for value in channel_axes if value not in outputs])
    with tempfile.TemporaryDirectory() as scratch:
        save_onnx(model, path := Path(scratch, "probe.onnx"))
        session = OnnxSession(read_onnx(path), CPU)
    while len(outputs) > kept:
        outputs.pop()

    names = [value.name or "" for value in channel_axes]
    found: dict[ir.Value, Channels] = {}
    # One input at a time, since every layer's output is held at once.
    for seen, one in enumerate((one for batch in batches for one in batch.split(1)), 1):
        results = session.run({session.inputs[0].name: one}, names)
        for (value, axis), result in zip(channel_axes.items(), results, strict=True):
            others = [other for other in range(result.ndim) if other != axis % result.ndim]
            peaks, means = result.abs().amax(others).numpy(), result.mean(others).numpy()
            so_far = found.setdefault(value, Channels(peaks, means))
            so_far.peaks = np.maximum(so_far.peaks, peaks)
            so_far.means = so_far.means + (means - so_far.means) / seen
    return found
