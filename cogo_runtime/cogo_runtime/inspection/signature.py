"""Which shapes a file takes and which outputs could hold its scores, found by running it."""

from dataclasses import dataclass
from itertools import product

import torch
from torch import Tensor

from cogo_engine.errors import CogoError
from cogo_engine.graph_runner import GraphRunner, ImageInput, Layout, image_input, score_output
from cogo_engine.parity import probe_images
from cogo_engine.preprocessing import Preprocessing
from cogo_engine.session import Session
from cogo_engine.target import ModelTarget
from cogo_runtime.inspection.candidate import Size

_LAYOUTS: tuple[Layout, ...] = ("nchw", "nhwc")
_USUAL_SIDES = 224, 32, 28, 256, 299, 384, 192, 160, 128, 96, 64


@dataclass(frozen=True)
class Intake:
    """An input that the file runs on."""

    layout: Layout
    channels: int
    sizes: tuple[Size, ...]
    """The likeliest first."""


@dataclass(frozen=True)
class Signature:
    takes_raw_pixels: bool
    intakes: list[Intake]
    widths: dict[str, int]
    """Of each output that could hold class scores."""


def read_signature(session: Session, likely_sizes: list[Size]) -> Signature:
    inputs = [image_input(session.inputs, session.path, layout) for layout in _LAYOUTS]
    outputs = _score_outputs(session)
    intakes, failures = [], []
    scores: dict[str, Tensor] = {}
    for image, channels in product(inputs, (3, 1)):
        if image.channels not in (None, channels):
            continue
        sizes = []
        for size in _sizes_to_try(session, image, likely_sizes):
            found = {}
            for output in outputs:
                try:
                    found[output] = _probe(session, image, channels, size, output)
                except CogoError as error:
                    failures.append(error)
            if found:
                sizes.append(size)
                scores = scores or found
        if sizes:
            intakes.append(Intake(image.layout, channels, tuple(sizes)))
    if not intakes:
        if not failures:
            raise CogoError(
                f"{session.path}: its input {session.inputs[0]} has no axis of 1 or 3 channels. "
                "Export it with a grey or colour image as its input."
            )
        raise CogoError(f"{session.path} gives no class scores on any usual input. {failures[0]}")
    # Free axes let a grey image broadcast into a colour model, and seldom the other way round.
    coloured = {intake.layout for intake in intakes if intake.channels == 3}
    intakes = [each for each in intakes if each.channels == 3 or each.layout not in coloured]
    return Signature(inputs[0].dtype == torch.uint8, intakes, _distinct_widths(scores))


def _score_outputs(session: Session) -> list[str]:
    names, failures = [], []
    for port in session.outputs:
        try:
            names.append(score_output(session.outputs, session.path, port.name))
        except CogoError as error:
            failures.append(error)
    if not names:
        raise next(iter(failures), CogoError(f"{session.path} has no output. Export it again."))
    return names


def _sizes_to_try(session: Session, image: ImageInput, likely: list[Size]) -> list[Size]:
    if image.size:
        return [image.size]
    shape = session.inputs[0].shape
    height, width = shape[2:] if image.layout == "nchw" else shape[1:3]
    side = height or width
    sizes = [*([(side, side)] if side else []), *likely, *((n, n) for n in _USUAL_SIDES)]
    return list(dict.fromkeys((height or rows, width or columns) for rows, columns in sizes))


def _probe(session: Session, image: ImageInput, channels: int, size: Size, output: str) -> Tensor:
    preprocessing = Preprocessing(
        size,
        pixel_range=255 if image.dtype == torch.uint8 else 1,
        channels="rgb" if channels == 3 else "grey",
    )
    runner = GraphRunner(session, image.layout, output)
    return ModelTarget(str(session.path), runner, preprocessing, "", "")(probe_images(2, size))


def _distinct_widths(scores: dict[str, Tensor]) -> dict[str, int]:
    """Of logits and their softmax, only the logits, which lose less to rounding."""
    kept: dict[str, Tensor] = {}
    for name, rows in sorted(scores.items(), key=lambda pair: _is_bounded(pair[1])):
        if not (_is_bounded(rows) and any(_has_order_of(rows, each) for each in kept.values())):
            kept[name] = rows
    return {name: rows.shape[1] for name, rows in kept.items()}


def _is_bounded(scores: Tensor) -> bool:
    return bool(((scores >= 0) & (scores <= 1)).all())


def _has_order_of(scores: Tensor, other: Tensor) -> bool:
    is_comparable = scores.shape == other.shape
    return is_comparable and bool((scores.gather(1, other.argsort(1)).diff() >= 0).all())
