"""Opens the surrogates and targets that a user listed, each under one name."""

import os
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from torch import nn

from cogo_engine.devices import resolve_device
from cogo_engine.errors import CogoError
from cogo_engine.target import Target
from cogo_runtime.models.spec import ModelSpec, resolve_spec
from cogo_runtime.models.targets import adopt_target, open_target
from cogo_runtime.run.options import Execution
from cogo_runtime.surrogate.loading import adopt_surrogate, load_surrogate
from cogo_runtime.surrogate.model import Surrogate
from cogo_runtime.surrogate.precision import resolve_precision

Named = TypeVar("Named", Surrogate, Target)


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


def open_surrogates(
    models: list[ModelSpec | PythonModel],
    execution: Execution,
    image_size: tuple[int, int] | None = None,
) -> list[Surrogate]:
    device = resolve_device(execution.device)
    precision = resolve_precision(execution.precision, device)
    return _distinct(
        load_surrogate(model, device, precision)
        if isinstance(model, ModelSpec)
        else adopt_surrogate(model.model, model.name, device, precision, image_size)
        for model in models
    )


def open_targets(models: list[ModelSpec | PythonModel], execution: Execution) -> list[Target]:
    return _distinct(
        open_target(model, execution.backend, execution.device)
        if isinstance(model, ModelSpec)
        else adopt_target(model.model, model.name, execution.backend, execution.device)
        for model in models
    )


def check_classes(
    target: Target, surrogate: str, classes: int, size: tuple[int, int], labelled: bool
) -> None:
    """Also proves that the target runs, before any time is spent on the attack."""
    width = target(torch.full((2, 3, *size), 128, dtype=torch.uint8)).shape[1]
    if labelled and width != classes:
        remedy = "Both must use the labels' classes; choose other weights."
        if width == classes + 1:
            remedy = "If its first class is a background class, add class_offset = 1 to its .toml."
        raise CogoError(
            f"Target '{target.name}' has {width} classes, but {surrogate} has {classes}. {remedy}"
        )


def _distinct(models: Iterable[Named]) -> list[Named]:
    by_name: dict[str, Named] = {}
    for model in models:
        first = by_name.setdefault(model.name, model)
        if first.fingerprint != model.fingerprint:
            raise CogoError(
                f"Two different models are called '{model.name}'. Set `name` in one's .toml."
            )
    return list(by_name.values())
