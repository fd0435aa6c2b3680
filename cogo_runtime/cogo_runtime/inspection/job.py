"""The whole of `cogo inspect`."""

import logging
from pathlib import Path
from typing import Annotated, Any

import torch
from pydantic import Field

from cogo_engine.backends import is_available
from cogo_engine.devices import CPU, resolve_device
from cogo_engine.errors import CogoError
from cogo_engine.onnx_graph import OnnxGraph
from cogo_engine.onnx_session import OnnxSession
from cogo_runtime.api import PathLike
from cogo_runtime.data.image_set import FoundImages
from cogo_runtime.data.options import DataOptions
from cogo_runtime.inspection.candidate import Candidate, Feed, Reading
from cogo_runtime.inspection.conventions import Convention
from cogo_runtime.inspection.findings import Findings, summarise
from cogo_runtime.inspection.refusals import refuse_unless_usable
from cogo_runtime.inspection.sample import own_size, take_sample
from cogo_runtime.inspection.search import search
from cogo_runtime.inspection.signature import Signature, read_signature
from cogo_runtime.inspection.target_file import check_out, write_target_file
from cogo_runtime.inspection.trials import Trials
from cogo_runtime.models.graph_file import read_graph_file
from cogo_runtime.models.graph_target import with_stored_settings
from cogo_runtime.models.spec import ModelSpec
from cogo_runtime.progress import progress_bar
from cogo_runtime.run.plan import SCORING_BATCH

log = logging.getLogger("cogo")


class _Options(DataOptions):
    batch_size: Annotated[int, Field(ge=1)] | None = None


def inspect(
    model: PathLike,
    data: Any,
    out: PathLike | None = None,
    *,
    labels: PathLike | None = None,
    label_base: int | None = None,
    class_names: PathLike | None = None,
    skip: int = 0,
    limit: int | None = None,
    skip_unreadable: bool = False,
    device: str = "auto",
    batch_size: int | str = "auto",
    progress: bool = True,
) -> Findings:
    """Does what `cogo inspect` does. Raises `CogoError` if no convention fits."""
    given = {
        "data": data,
        "labels": labels,
        "label_base": label_base,
        "class_names": class_names,
        "skip": skip,
        "limit": limit,
        "skip_unreadable": skip_unreadable,
        "batch_size": None if batch_size == "auto" else batch_size,
    }
    options, path = _Options.parse(given, "Options"), Path(model)
    _check_model(path)
    if out is not None:
        check_out(Path(out))
    spec = ModelSpec(model=str(path), name=str(path))
    file = read_graph_file(spec)
    spec = with_stored_settings(spec, file)
    assert isinstance(file.content, OnnxGraph)
    session = OnnxSession(file.content, _device(device))
    images = FoundImages(options, show_progress=progress)

    signature = read_signature(session, list(filter(None, (spec.height_width, own_size(images)))))
    names = file.metadata.class_names if file.metadata else None
    readings = _readings(signature, spec.class_offset)
    sample = take_sample(images, path, readings, names, signature.intakes[0].sizes[0])
    stated = _stated(spec, signature, list(sample.labels))
    log.info("Trying conventions on up to %d images", len(sample.pixels))
    # No total: it depends on how soon the rivals fall behind.
    with progress_bar("Inspecting", 0, " passes", progress) as bar:
        batch = options.batch_size or SCORING_BATCH[session.device.type]
        trials = Trials(session, sample, batch, bar.update)
        found = search(trials, signature, stated)
    refuse_unless_usable(path, trials, found)

    ports = f"{session.inputs[0]} to {', '.join(map(str, session.outputs))}"
    findings = summarise(str(path), ports, trials, found, stated, signature.takes_raw_pixels)
    if out is not None:
        write_target_file(Path(out), path, findings)
    return findings


def _check_model(path: Path) -> None:
    if path.suffix.lower() != ".onnx":
        raise CogoError(
            f"{path}: only an .onnx file can be inspected. For an engine, inspect the file that "
            "it was built from, and change `model` in the .toml."
        )
    if not path.is_file():
        raise CogoError(f"{path}: no such model file. Check the path.")


def _device(name: str) -> torch.device:
    device = resolve_device(name)
    return CPU if name == "auto" and not is_available("onnxruntime", device) else device


def _readings(signature: Signature, stated_offset: int) -> list[Reading]:
    return [
        Reading(output, offset, width - offset)
        for output, width in signature.widths.items()
        for offset in sorted({0, 1, stated_offset})
        if width - offset >= 2
    ]


def _stated(spec: ModelSpec, signature: Signature, readings: list[Reading]) -> Candidate | None:
    """What the metadata of one of our exports says."""
    if not (spec.mean and spec.std):
        return None
    intake = signature.intakes[0]
    convention = Convention(
        "its metadata", spec.mean, spec.std, spec.pixel_range or 1, channels=spec.channels or "rgb"
    )
    feed = Feed(
        convention, intake.layout, intake.sizes[0], spec.interpolation or "bilinear", spec.crop or 1
    )
    fitting = (each for each in readings if each.class_offset == spec.class_offset)
    return next((Candidate(feed, reading) for reading in fitting), None)
