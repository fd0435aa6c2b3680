"""Opens the surrogates and targets that a user listed."""

import os
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from cogo_engine.devices import resolve_device
from cogo_engine.errors import CogoError
from cogo_engine.target import Target
from cogo_runtime.attacks.losses import cross_entropy
from cogo_runtime.models.classifier import adopt_module
from cogo_runtime.models.spec import ModelSpec, resolve_spec
from cogo_runtime.models.targets import adopt_target, open_target
from cogo_runtime.run.options import Execution
from cogo_runtime.surrogate.loading import load_surrogate
from cogo_runtime.surrogate.model import Surrogate
from cogo_runtime.surrogate.precision import PRECISIONS, resolve_precision


@dataclass(frozen=True)
class PythonModel:
    name: str
    model: Any


def identify(models: object, role: str) -> list[ModelSpec | PythonModel]:
    """Reads one model, a list or a name-to-model mapping. Loads no weights, so it fails early."""
    listed: list[tuple[str | None, object]]
    if isinstance(models, Mapping):
        listed = [(str(name), model) for name, model in models.items()]
    elif isinstance(models, str) or callable(models) or not isinstance(models, Iterable):
        listed = [(None, models)]
    else:
        listed = [(None, model) for model in models]
    if not listed:
        raise CogoError(f"No {role} was given. Name at least one, such as vit_small_patch16_224.")

    found: list[ModelSpec | PythonModel] = []
    uses: Counter[str] = Counter()
    for name, model in listed:
        if isinstance(model, str | os.PathLike):
            spec = resolve_spec(model)
            found.append(spec.model_copy(update={"name": name}) if name else spec)
        elif isinstance(model, nn.Module) or (role == "target" and callable(model)):
            name = name or getattr(model, "__name__", type(model).__name__)
            uses[name] += 1
            found.append(PythonModel(name if uses[name] == 1 else f"{name}-{uses[name]}", model))
        else:
            kinds = "an nn.Module" if role == "surrogate" else "a callable"
            raise CogoError(f"A {role} is a name, a path or {kinds}, not {type(model).__name__}.")
    return found


def open_surrogate(
    model: ModelSpec | PythonModel,
    execution: Execution,
    size: tuple[int, int] | None = None,
    usual_size: tuple[int, int] | None = None,
) -> Surrogate:
    """The sizes matter only for a module that states none; see `adopt_module`."""
    device = resolve_device(execution.device)
    precision = resolve_precision(execution.precision, device)
    if isinstance(model, ModelSpec):
        return load_surrogate(model, device, precision)
    classifier = adopt_module(model.model, model.name, size, usual_size)
    return Surrogate(classifier, device, PRECISIONS[precision])


def probe_behaviour(model: ModelSpec | PythonModel, surrogate: Surrogate) -> list[float] | None:
    """Weights do not show an edit to a module's code or hooks, but its gradient does."""
    if isinstance(model, ModelSpec):
        return None
    # In fp32, since 16-bit rounding alone moves a ViT's gradient from one machine to the next.
    classifier = adopt_module(model.model, model.name, surrogate.size)
    exact = Surrogate(classifier, surrogate.device, torch.float32)
    label = torch.zeros(1, dtype=torch.int64, device=exact.device)
    gradient = exact.gradient(exact.probe_image(), label, cross_entropy, {}).image.flatten()
    return [float(part.nansum()) for part in gradient.chunk(32)]


def open_targets(models: list[ModelSpec | PythonModel], execution: Execution) -> list[Target]:
    return [
        open_target(model, execution.backend, execution.device)
        if isinstance(model, ModelSpec)
        else adopt_target(model.model, model.name, execution.backend, execution.device)
        for model in models
    ]
