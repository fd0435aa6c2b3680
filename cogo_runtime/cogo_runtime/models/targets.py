"""Opens a target on the right back end."""

import os
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from cogo_engine.backends import LARGEST_BATCH, Backend, open_on_backend, open_session
from cogo_engine.devices import CPU, resolve_device
from cogo_engine.errors import CogoError, brief
from cogo_engine.graph_runner import GraphRunner
from cogo_engine.hashing import hash_unordered, hash_weights
from cogo_engine.parity import check_parity, probe_images
from cogo_engine.session import Profile
from cogo_engine.target import CallableTarget, ModelTarget, Runner, Target
from cogo_engine.torch_runner import TorchRunner
from cogo_export.cache import cached_graph
from cogo_runtime.models.class_names import stated_names
from cogo_runtime.models.classifier import (
    Classifier,
    adopt_module,
    brings_preprocessing,
    load_classifier,
    private_copy,
)
from cogo_runtime.models.family import family_of
from cogo_runtime.models.graph_target import open_graph_target
from cogo_runtime.models.spec import ModelSpec

TargetSource = str | os.PathLike[str] | Callable[[Tensor], Any]


def open_target(
    spec: ModelSpec, backend: Backend, device_name: str, batch_size: int | None = None
) -> Target:
    spec.refuse(("class_map",), "a target")
    max_batch = batch_size or LARGEST_BATCH
    backend = spec.backend_with(backend)
    if spec.is_graph:
        return open_graph_target(spec, backend, device_name, max_batch)
    model = load_classifier(spec)

    def open_on(chosen: Backend, device: torch.device) -> Target:
        if chosen == "torch":
            return as_target(model, TorchRunner(model.module, device), spec)
        try:
            compiled = _compile(model, spec, chosen, device, max_batch)
        except CogoError as error:
            raise CogoError(
                f"Target '{model.name}' cannot run on {chosen}: {brief(error)}. "
                "Score it with --backend torch."
            ) from error
        return replace(compiled, reference=partial(_open_eager, spec, device))

    return open_on_backend(model.name, backend, device_name, open_on, is_module=True)


def _compile(
    model: Classifier, spec: ModelSpec, backend: Backend, device: torch.device, max_batch: int
) -> ModelTarget:
    graph = cached_graph(model.name, model.module, model.model_hash, model.preprocessing.shape)
    session = open_session(graph, backend, device, Profile(max_batch))
    compiled = as_target(model, GraphRunner(session, "nchw"), spec)
    eager = replace(compiled, runner=TorchRunner(model.module, CPU))
    check_parity(compiled, eager, probe_images(1, model.preprocessing.size), batches=[1])
    return compiled


def _open_eager(spec: ModelSpec, device: torch.device) -> Target:
    """Loaded anew, so that the weights are not held twice for the whole run."""
    model = load_classifier(spec)
    return as_target(model, TorchRunner(model.module, device), spec)


def adopt_target(
    function: Callable[[Tensor], Any], name: str, backend: Backend, device_name: str
) -> Target:
    if backend not in ("auto", "torch"):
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


def as_target(model: Classifier, runner: Runner, spec: ModelSpec) -> ModelTarget:
    return ModelTarget(
        model.name,
        runner,
        model.preprocessing,
        model.weights_hash,
        model.model_hash,
        spec.class_offset,
        spec.family or ("defended" if spec.defences else family_of(model.module)),
        hash_unordered(model.module),
        defences=spec.defences,
        class_names=stated_names(model.module)[spec.class_offset :] or None,
    )
