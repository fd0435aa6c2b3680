"""An ONNX file or a TensorRT engine as a target."""

import logging
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch

from cogo_engine.backends import Backend
from cogo_engine.devices import CPU
from cogo_engine.errors import CogoError
from cogo_engine.graph_runner import GraphRunner, ImageInput, image_input, score_output
from cogo_engine.hashing import hash_values
from cogo_engine.onnx_graph import OnnxGraph
from cogo_engine.onnx_session import OnnxSession
from cogo_engine.parity import check_parity, probe_images
from cogo_engine.preprocessing import Preprocessing
from cogo_engine.session import Profile, Session
from cogo_engine.target import ModelTarget
from cogo_runtime.models.classifier import checked_preprocessing
from cogo_runtime.models.graph_file import GraphFile, read_graph_file
from cogo_runtime.models.metadata import SurrogateMetadata, TargetMetadata
from cogo_runtime.models.spec import ModelSpec

log = logging.getLogger("cogo")


def open_graph_target(
    spec: ModelSpec, backend: Backend, device_name: str, max_batch: int
) -> ModelTarget:
    spec.refuse(("architecture",), "an ONNX file or an engine")
    file = read_graph_file(spec)
    spec = with_stored_settings(spec, file)

    def profile(graph: OnnxGraph) -> Profile:
        score_output(graph.outputs, graph.path, spec.output)
        image = image_input(graph.inputs, graph.path, spec.layout)
        return image.profile(max_batch, _preprocessing(spec, image).shape)

    return file.open(spec.name, backend, device_name, profile, partial(adopt_session, spec, file))


def with_stored_settings(spec: ModelSpec, file: GraphFile) -> ModelSpec:
    """What a .toml states takes the place of the file's own metadata."""
    if isinstance(file.metadata, SurrogateMetadata):
        raise CogoError(
            f"{spec.name} is an exported surrogate. Give it to --surrogate, or make a target with "
            "'cogo export target'."
        )
    if file.metadata is None:
        return spec
    stored = dict(file.metadata.settings)
    if spec.mean is not None:
        stored.pop("pixel_range", None)  # it belongs to the stored mean
    if spec.defences:
        stored.pop("family", None)
    return ModelSpec.parse(stored | spec.stated(), spec.name)


def adopt_session(spec: ModelSpec, file: GraphFile, session: Session) -> ModelTarget:
    """What TensorRT compiled is checked against ONNX Runtime on the CPU."""
    runner = GraphRunner(session, spec.layout, spec.output)
    stored = file.metadata if isinstance(file.metadata, TargetMetadata) else None
    target = ModelTarget(
        spec.name,
        runner,
        _preprocessing(spec, runner.input),
        file.content_hash,
        hash_values(file.content_hash, runner.input.layout, runner.output),
        spec.class_offset,
        spec.family or ("defended" if spec.defences else "other"),
        stored.unordered_hash if stored else None,
        file.precision,
        defences=spec.defences,
        class_names=stored.class_names if stored else None,
    )
    if session.backend == "onnxruntime":
        return target
    if (source := file.source) is None:
        log.info("%s has no ONNX file beside it to be checked against", spec.name)
        return target

    def reference() -> ModelTarget:
        on_cpu = GraphRunner(OnnxSession(source, CPU), runner.input.layout, runner.output)
        return replace(target, runner=on_cpu)

    try:
        check_parity(target, reference(), probe_images(3, target.preprocessing.size), batches=[3])
    except CogoError as error:
        raise CogoError(
            f"{spec.name} failed its check: {str(error).rstrip('.')}. "
            "Use its ONNX file with --backend onnxruntime."
        ) from error
    return replace(target, reference=reference)


def _preprocessing(spec: ModelSpec, graph_input: ImageInput) -> Preprocessing:
    takes_raw_pixels = graph_input.dtype == torch.uint8
    if takes_raw_pixels:
        spec.refuse(("mean", "std", "pixel_range"), "a model that takes uint8 pixels")
    elif spec.mean is None:
        path = Path(spec.model)
        raise CogoError(
            f"{spec.name}: the file does not say how its input is normalised, and a guess "
            "would give wrong rates. Have 'cogo inspect' find it, or state it in a file such as "
            f"{path.with_suffix('.toml')}:\n"
            f"  model = '{path.name}'\n"
            "  mean = [0.485, 0.456, 0.406]  # the model's own, for pixels in 0-1\n"
            "  std = [0.229, 0.224, 0.225]"
        )
    preprocessing = Preprocessing(
        size=input_size(spec, graph_input),
        mean=spec.mean or (0.0,),
        std=spec.std or (1.0,),
        pixel_range=255 if takes_raw_pixels else spec.pixel_range or 1,
        channels=spec.channels or ("grey" if graph_input.channels == 1 else "rgb"),
        interpolation=spec.interpolation or "bilinear",
        crop=spec.crop or 1.0,
        resize=spec.resize or "stretch",
    )
    return checked_preprocessing(spec.name, preprocessing, graph_input.channels)


def input_size(spec: ModelSpec, graph_input: ImageInput) -> tuple[int, int]:
    size = graph_input.size or spec.height_width
    if size is None:
        raise CogoError(
            f"{spec.name}: the model's input has no fixed size. Add size = 224, say, to its .toml."
        )
    if spec.height_width not in (None, size):
        raise CogoError(
            f"{spec.name}: size is {spec.height_width}, but the model takes {size}. Remove `size`."
        )
    return size
