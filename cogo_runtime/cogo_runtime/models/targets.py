"""Opens a target on the right back end."""

import logging
import os
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from cogo_engine import onnx_runner
from cogo_engine.devices import resolve_device
from cogo_engine.errors import CogoError
from cogo_engine.hashing import hash_unordered, hash_weights
from cogo_engine.target import CallableTarget, ModelTarget, Runner, Target
from cogo_engine.torch_runner import TorchRunner
from cogo_export.cache import compiled_runner
from cogo_runtime.models.classifier import (
    Classifier,
    adopt_module,
    brings_preprocessing,
    load_classifier,
    private_copy,
)
from cogo_runtime.models.family import family_of
from cogo_runtime.models.onnx_file import open_onnx_target
from cogo_runtime.models.spec import Backend, ModelSpec

log = logging.getLogger("cogo")

TargetSource = str | os.PathLike[str] | Callable[[Tensor], Any]


def open_target(spec: ModelSpec, backend: Backend, device_name: str) -> Target:
    if "auto" not in (backend, spec.backend) and backend != spec.backend:
        raise CogoError(
            f"{spec.name} asks for the {spec.backend} back end, and --backend for {backend}. "
            "Remove one of the two."
        )
    backend = spec.backend if backend == "auto" else backend
    device = resolve_device(device_name)
    compiled_here = onnx_runner.is_available(device)
    if spec.is_onnx:
        if backend == "torch":
            raise CogoError(f"{spec.name}: PyTorch cannot run an ONNX file. Use --backend auto.")
        if device_name == "auto" and device.type == "cuda" and not compiled_here:
            log.warning("ONNX Runtime has no CUDA provider here, so %s runs on the CPU", spec.name)
            device = torch.device("cpu")
        return open_onnx_target(spec, device)

    model = load_classifier(spec)
    if backend == "auto" and not compiled_here:
        backend = "torch"
        advice = onnx_runner.install_advice(device)
        log.warning("%s is scored by PyTorch. For ONNX Runtime, %s", model.name, advice)
    if backend == "torch":
        return _as_target(model, TorchRunner(model.module, device), spec)
    onnx_runner.require(device)
    runner = compiled_runner(
        model.name, model.module, model.model_hash, model.preprocessing, device
    )
    return _as_target(model, runner, spec)


def adopt_target(
    function: Callable[[Tensor], Any], name: str, backend: Backend, device_name: str
) -> Target:
    if backend == "onnxruntime":
        raise CogoError(
            f"Target '{name}' is a Python object, which runs as it is. Use backend='auto', or "
            "pass a checkpoint or an ONNX file."
        )
    if not isinstance(function, nn.Module):
        return CallableTarget(name, function, torch.device("cpu"))
    device = resolve_device(device_name)
    if brings_preprocessing(function):
        model = adopt_module(function, name)
        runner = TorchRunner(model.module, device)
        return CallableTarget(
            name,
            lambda images: runner(model.preprocessing(images, device)),
            device,
            hash_weights(function),
            family_of(model.module),
            hash_unordered(function),
        )
    module = private_copy(function, name).to(device)
    return CallableTarget(
        name, module, device, hash_weights(function), unordered_hash=hash_unordered(function)
    )


def _as_target(model: Classifier, runner: Runner, spec: ModelSpec) -> ModelTarget:
    return ModelTarget(
        model.name,
        runner,
        model.preprocessing,
        model.weights_hash,
        model.model_hash,
        spec.class_offset,
        spec.family or family_of(model.module),
        hash_unordered(model.module),
    )
