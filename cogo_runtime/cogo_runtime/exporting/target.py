"""Exports a classifier with its preprocessing and classes."""

import logging
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor

from cogo_engine import onnx_session
from cogo_engine.devices import CPU
from cogo_engine.errors import CogoError, brief
from cogo_engine.graph_runner import GraphRunner
from cogo_engine.onnx_graph import Precision
from cogo_engine.parity import check_parity, probe_images
from cogo_engine.target import ModelTarget
from cogo_engine.torch_runner import TorchRunner
from cogo_export.forward import export_forward
from cogo_export.quantise import quantise
from cogo_runtime.data.forms import open_source
from cogo_runtime.data.reading import load_images
from cogo_runtime.data.sampling import spread
from cogo_runtime.data.source import Source
from cogo_runtime.exporting.output import check_output, staged_onnx
from cogo_runtime.models.class_names import class_names
from cogo_runtime.models.classifier import Classifier
from cogo_runtime.models.metadata import TargetMetadata
from cogo_runtime.models.spec import ModelSpec
from cogo_runtime.models.targets import as_target
from cogo_runtime.progress import progress_bar
from cogo_runtime.run.checks import check_target

log = logging.getLogger("cogo")

CALIBRATION_IMAGES = 64
_CHECKED_IMAGES = 32
_BATCH = 4


def check_request(out: Path, precision: Precision, data: Path | None, images: int | None) -> None:
    """What can be refused before any weights are loaded."""
    if precision == "int8" and data is None:
        raise CogoError("int8 is calibrated on images like those that it will see. Add --data DIR.")
    if images is not None and precision != "int8":
        raise CogoError(f"{precision} needs no calibration. Remove --calibration-images.")
    check_output(out, (".onnx",))
    onnx_session.require(CPU)  # for the check


def write_target(
    model: Classifier,
    spec: ModelSpec,
    out: Path,
    precision: Precision,
    data: Path | None,
    calibration_images: int | None,
    show_progress: bool,
) -> None:
    spec.refuse(("class_map",), "a target")
    eager = as_target(model, TorchRunner(model.module, CPU), spec)
    size = model.preprocessing.size
    check_target(eager, model.name, 0, size, labelled=False)
    source = open_source(data) if data else None
    positions = list(range(len(source.names))) if source else []
    # Spread, since the first by name may all be of one class.
    calibration = spread(positions, calibration_images or CALIBRATION_IMAGES)
    unseen = sorted({*positions} - {*calibration}) if precision == "int8" else positions
    checked = spread(unseen if len(unseen) >= _CHECKED_IMAGES else positions, _CHECKED_IMAGES)
    images = _load(source, checked, size) if source else probe_images(3, size)

    log.info("Exporting %s in %s", model.name, precision)
    try:
        graph = export_forward(model.module, model.preprocessing.shape, half=precision == "fp16")
    except Exception as error:
        raise CogoError(
            f"{model.name} cannot be exported: {brief(error)}. Score it with --backend torch."
        ) from error
    batches = _batches(source, calibration, model, show_progress) if source else iter(())
    if precision == "int8" and not quantise(graph, batches):
        raise CogoError(f"{model.name} has no layer that int8 applies to. Export it in fp32.")

    with staged_onnx(graph, _describe(model, eager), out) as saved:
        try:
            runner = GraphRunner(onnx_session.OnnxSession(saved, CPU), "nchw")
            exported = replace(eager, runner=runner, precision=precision)
            _check(exported, eager, images, are_real=bool(checked))
        except CogoError as error:
            raise CogoError(
                f"The {precision} graph of {model.name} failed its check, so nothing was written: "
                f"{brief(error)}. Choose a wider --precision, or score it with --backend torch."
            ) from error


def _load(source: Source, positions: list[int], size: tuple[int, int]) -> Tensor:
    return torch.from_numpy(load_images(source, positions, size)[1])


def _batches(
    source: Source, positions: list[int], model: Classifier, show_progress: bool
) -> Iterator[Tensor]:
    with progress_bar("Calibrating", len(positions), "image", show_progress) as bar:
        for position in positions:
            yield model.preprocessing(_load(source, [position], model.preprocessing.size), CPU)
            bar.update(1)


def _check(exported: ModelTarget, eager: ModelTarget, images: Tensor, are_real: bool) -> None:
    if exported.precision == "fp32" or not are_real:
        check_parity(exported, eager, images, batches=[1, 3] if len(images) <= 3 else [_BATCH])
        log.info("It passed its check against PyTorch on %d images", len(images))
        return
    # A narrower type is meant to round, so only a graph that has lost the model is refused.
    ours, theirs = (
        torch.cat([target(part).argmax(1) for part in images.split(_BATCH)])
        for target in (exported, eager)
    )
    same = int((ours == theirs).sum())
    agreement = f"it gives the float model's class for {same} of {len(images)} images"
    if same < len(images) / 2:
        raise CogoError(agreement)
    log.info("In %s %s; 'cogo parity' compares them under attack", exported.precision, agreement)


def _describe(model: Classifier, eager: ModelTarget) -> TargetMetadata:
    settings = model.preprocessing.settings()
    settings |= {"layout": "nchw", "class_offset": eager.class_offset, "family": eager.family}
    if eager.defences:
        settings["defences"] = [defence.model_dump() for defence in eager.defences]
    classes = eager(probe_images(1, model.preprocessing.size)).shape[1]
    names = class_names(model.module, classes + eager.class_offset)
    return TargetMetadata(
        settings=settings,
        model=Path(model.name).name,
        classes=classes,
        class_names=names and names[eager.class_offset :],
        unordered_hash=eager.unordered_hash,
    )
