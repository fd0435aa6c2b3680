"""A user's ONNX file as a target."""

from pathlib import Path

import onnx
import torch
from onnx.external_data_helper import ExternalDataInfo, uses_external_data

from cogo_engine.errors import CogoError
from cogo_engine.hashing import hash_file, hash_values
from cogo_engine.onnx_runner import ImageInput, OnnxRunner
from cogo_engine.preprocessing import Preprocessing
from cogo_engine.target import ModelTarget
from cogo_runtime.models.classifier import checked_preprocessing
from cogo_runtime.models.spec import ModelSpec


def open_onnx_target(spec: ModelSpec, device: torch.device) -> ModelTarget:
    spec.refuse(("architecture",), "an ONNX file")
    path = Path(spec.model)
    runner = OnnxRunner(path, device, spec.layout, spec.output)
    preprocessing = _preprocessing(spec, runner.input)
    weights_hash = _hash_with_external_weights(path)
    model_hash = hash_values(weights_hash, runner.input.layout, runner.output)
    family = spec.family or "other"
    return ModelTarget(
        spec.name, runner, preprocessing, weights_hash, model_hash, spec.class_offset, family
    )


def _preprocessing(spec: ModelSpec, graph_input: ImageInput) -> Preprocessing:
    takes_raw_pixels = graph_input.dtype == torch.uint8
    if takes_raw_pixels:
        spec.refuse(("mean", "std", "pixel_range"), "a model that takes uint8 pixels")
    elif spec.mean is None:
        path = Path(spec.model)
        raise CogoError(
            f"{spec.name}: an ONNX file does not say how its input is normalised, and a guess "
            f"would give wrong rates. State it in a file such as {path.with_suffix('.toml')}:\n"
            f"  model = '{path.name}'\n"
            "  mean = [0.485, 0.456, 0.406]  # the model's own, for pixels in 0-1\n"
            "  std = [0.229, 0.224, 0.225]"
        )
    size = graph_input.size or spec.height_width
    if size is None:
        raise CogoError(f"{spec.name}: the model's input has no fixed size. Add size = 224, say.")
    if spec.height_width not in (None, size):
        raise CogoError(
            f"{spec.name}: size is {spec.height_width}, but the model takes {size}. Remove `size`."
        )
    preprocessing = Preprocessing(
        size=size,
        mean=spec.mean or (0.0,),
        std=spec.std or (1.0,),
        pixel_range=255 if takes_raw_pixels else spec.pixel_range or 1,
        channels=spec.channels or ("grey" if graph_input.channels == 1 else "rgb"),
        interpolation=spec.interpolation or "bilinear",
        crop=spec.crop or 1.0,
    )
    return checked_preprocessing(spec.name, preprocessing, graph_input.channels)


def _hash_with_external_weights(path: Path) -> str:
    graph = onnx.load(path, load_external_data=False).graph
    tensors = [*graph.initializer, *(field.t for node in graph.node for field in node.attribute)]
    locations = {ExternalDataInfo(t).location for t in tensors if uses_external_data(t)}
    hashes = [hash_file(path), *(hash_file(path.parent / name) for name in sorted(locations))]
    return hash_values(*hashes) if locations else hashes[0]
