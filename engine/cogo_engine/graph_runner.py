"""A classifier's graph as a runner: finds its image input and its scores."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import torch
from torch import Tensor

from cogo_engine.errors import CogoError
from cogo_engine.session import Port, Profile, Session

Layout = Literal["nchw", "nhwc"]

_INPUT_TYPES = (torch.float32, torch.float16, torch.uint8)
_QUANTISED_TYPES = (torch.uint8, torch.int8, torch.uint16, torch.int16)


@dataclass(frozen=True)
class ImageInput:
    """A graph's image input. None stands for an axis of free length."""

    name: str
    dtype: torch.dtype
    layout: Layout
    batch: int | None
    channels: int | None
    size: tuple[int, int] | None

    def profile(self, max_batch: int, shape: tuple[int, int, int]) -> Profile:
        """For images of `shape`, channels first."""
        arranged = shape if self.layout == "nchw" else (*shape[1:], shape[0])
        return Profile(max_batch, {self.name: arranged})


class GraphRunner:
    def __init__(
        self, session: Session, layout: Layout | None = None, output: str | None = None
    ) -> None:
        self.session, self.backend, self.device = session, session.backend, session.device
        self.input = image_input(session.inputs, session.path, layout)
        self.output = score_output(session.outputs, session.path, output)

    def feed(self, inputs: Tensor) -> Tensor:
        """Preprocessed float32 NCHW in the graph's own layout and type."""
        arranged = inputs.permute(0, 2, 3, 1) if self.input.layout == "nhwc" else inputs
        return arranged.to(self.input.dtype)

    def __call__(self, inputs: Tensor) -> Tensor:
        return self.session.run({self.input.name: self.feed(inputs)}, [self.output])[0]


def image_input(inputs: Sequence[Port], path: Path, layout: Layout | None) -> ImageInput:
    if len(inputs) != 1 or len(inputs[0].shape) != 4 or inputs[0].dtype not in _INPUT_TYPES:
        raise CogoError(
            f"{path}: its inputs are {', '.join(map(str, inputs)) or 'none'}. "
            "Export it with one four-dimensional float32, float16 or uint8 image input."
        )
    port = inputs[0]
    assert port.dtype is not None
    batch, *axes = port.shape
    if layout is None:
        channels_first, channels_last = axes[0] in (1, 3), axes[2] in (1, 3)
        if channels_first == channels_last:
            raise CogoError(
                f"{path}: the input {port} does not show which axis holds the channels. "
                'Set layout = "nchw" or "nhwc" in its .toml.'
            )
        layout = "nchw" if channels_first else "nhwc"
    channels, height, width = axes if layout == "nchw" else (axes[2], axes[0], axes[1])
    size = (height, width) if height and width else None
    return ImageInput(port.name, port.dtype, layout, batch, channels, size)


def score_output(outputs: Sequence[Port], path: Path, wanted: str | None) -> str:
    chosen = [port for port in outputs if wanted in (None, port.name)]
    if len(chosen) != 1:
        raise CogoError(
            f"{path}: its outputs are {', '.join(map(str, outputs))}. "
            'Set output = "..." in its .toml to the one that holds the class scores.'
        )
    dtype = chosen[0].dtype
    if dtype is None or not (dtype.is_floating_point or dtype in _QUANTISED_TYPES):
        raise CogoError(
            f"{path}: its output {chosen[0]} holds classes or a table, not scores. Export the "
            "model with its scores, or import its answers as a CSV with 'cogo score'."
        )
    return chosen[0].name
