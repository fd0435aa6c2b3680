"""Compiles an ONNX file to a TensorRT engine."""

import logging
from dataclasses import replace
from pathlib import Path

import torch

from cogo_engine import backends, onnx_session, tensorrt_library
from cogo_engine.devices import CPU, resolve_device
from cogo_engine.engine_file import write_engine
from cogo_engine.errors import CogoError
from cogo_engine.graph_runner import image_input
from cogo_engine.onnx_graph import OnnxGraph
from cogo_engine.session import Profile
from cogo_engine.tensorrt_session import TensorRtSession, build_engine
from cogo_runtime.exporting.output import check_output
from cogo_runtime.models.graph_file import GraphFile, read_graph_file
from cogo_runtime.models.graph_target import adopt_session, input_size, with_stored_settings
from cogo_runtime.models.metadata import SurrogateMetadata, TargetMetadata
from cogo_runtime.models.spec import ENGINE_SUFFIXES, ModelSpec
from cogo_runtime.surrogate import exported

log = logging.getLogger("cogo")


def compile_engine(
    spec: ModelSpec, out: Path, max_batch: int | None, bare: bool, device_name: str
) -> None:
    if not spec.is_onnx:
        raise CogoError(
            f"{spec.name} is not an ONNX file. Make one with 'cogo export target' or "
            "'cogo export surrogate', and compile that."
        )
    check_output(out, ENGINE_SUFFIXES)
    device, tensorrt = resolve_device(device_name), tensorrt_library.load()
    can_run = backends.is_available("tensorrt", device)
    if can_run:
        onnx_session.require(CPU)  # for the check
    elif not tensorrt_library.is_rtx(tensorrt):
        raise CogoError("TensorRT builds only on a GPU, and there is none. Compile on one.")

    file = read_graph_file(spec)
    graph = file.content
    assert isinstance(graph, OnnxGraph)
    if max_batch and graph.inputs and graph.inputs[0].shape[:1] != (None,):
        raise CogoError(f"{spec.name} has a fixed batch size. Remove --max-batch.")
    if isinstance(file.metadata, SurrogateMetadata):
        if bare:
            raise CogoError("A surrogate's engine needs its header. Remove --bare.")
        profile = Profile(max_batch or exported.LARGEST_BATCH)
    else:
        spec = with_stored_settings(spec, file)
        profile = _target_profile(spec, graph, max_batch or backends.LARGEST_BATCH)
        graph = replace(graph, metadata=_target_metadata(spec, file).model_dump_json())

    log.info("Building the engine with %s %s", tensorrt.__name__, tensorrt.__version__)
    engine = build_engine(tensorrt, graph, device, profile, out)
    if not can_run:
        log.warning(
            "There is no GPU here, so the engine was not run. Keep %s beside it, and its first "
            "use will be checked against that.",
            graph.path.name,
        )
    elif isinstance(file.metadata, SurrogateMetadata):
        exported.check_compiled(TensorRtSession(tensorrt, engine, device), file, file.metadata)
    else:
        adopt_session(_runnable(spec, graph), file, TensorRtSession(tensorrt, engine, device))
    write_engine(replace(engine, header=None) if bare else engine)


def _target_profile(spec: ModelSpec, graph: OnnxGraph, max_batch: int) -> Profile:
    image = image_input(graph.inputs, graph.path, spec.layout)
    channels = image.channels or (1 if spec.channels == "grey" else 3)
    return image.profile(max_batch, (channels, *input_size(spec, image)))


def _target_metadata(spec: ModelSpec, file: GraphFile) -> TargetMetadata:
    """With the settings of the file's .toml, so that the engine needs none."""
    settings = spec.stated("model", "name", "backend")
    stored = file.metadata.model_dump() if file.metadata else {}
    return TargetMetadata.model_validate(stored | {"settings": settings})


def _runnable(spec: ModelSpec, graph: OnnxGraph) -> ModelSpec:
    """Two back ends can be compared under any normalisation, and on any one output."""
    stand_ins: dict[str, object] = {"output": spec.output or graph.outputs[0].name}
    if spec.mean is None and graph.inputs[0].dtype != torch.uint8:
        stand_ins |= {"mean": (0.5,), "std": (0.5,)}
    return spec.model_copy(update=stand_ins)
