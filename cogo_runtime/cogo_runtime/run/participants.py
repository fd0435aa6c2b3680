"""Opens the surrogates and targets that a user listed."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, overload

import torch
from torch import nn

from cogo_engine.devices import resolve_device
from cogo_engine.errors import CogoError
from cogo_engine.target import Target
from cogo_runtime.attacks.losses import cross_entropy
from cogo_runtime.models.classifier import Classifier, adopt_module
from cogo_runtime.models.spec import ModelSpec, listed_models, resolve_spec
from cogo_runtime.models.targets import adopt_target, open_target
from cogo_runtime.run.options import Execution
from cogo_runtime.surrogate.exported import AnySurrogate, open_exported
from cogo_runtime.surrogate.loading import load_member, load_surrogate
from cogo_runtime.surrogate.model import Surrogate
from cogo_runtime.surrogate.precision import PRECISIONS, resolve_precision


@dataclass(frozen=True)
class PythonModel:
    name: str
    model: Any


Model = ModelSpec | PythonModel


@dataclass(frozen=True)
class EnsembleSpec:
    name: str
    members: tuple[Model, ...]


@overload
def identify(models: object, role: Literal["target"]) -> list[Model]: ...
@overload
def identify(models: object, role: Literal["surrogate"]) -> list[Model | EnsembleSpec]: ...
def identify(models: object, role: str) -> Sequence[Model | EnsembleSpec]:
    """Loads no weights, so it fails early."""
    listed = listed_models(models)
    if not listed:
        raise CogoError(f"No {role} was given. Name at least one, such as vit_small_patch16_224.")
    uses: Counter[str] = Counter()

    def single(name: str | None, model: object) -> Model:
        if isinstance(model, str | os.PathLike):
            spec = resolve_spec(model)
            return spec.model_copy(update={"name": name}) if name else spec
        if isinstance(model, nn.Module) or (role == "target" and callable(model)):
            name = name or str(getattr(model, "__name__", type(model).__name__))
            uses[name] += 1
            return PythonModel(name if uses[name] == 1 else f"{name}-{uses[name]}", model)
        kinds = "an nn.Module" if role == "surrogate" else "a callable"
        raise CogoError(f"A {role} is a name, a path or {kinds}, not {type(model).__name__}.")

    def single_or_ensemble(name: str | None, model: object) -> Model | EnsembleSpec:
        parts = split_ensemble(model) if isinstance(model, str) else model
        if not isinstance(parts, list | tuple) or not parts:
            return single(name, model)
        if len(parts) == 1:
            return single(name, parts[0])
        members = tuple(single(None, part) for part in parts)
        return EnsembleSpec(name or "+".join(member.name for member in members), members)

    read = single_or_ensemble if role == "surrogate" else single
    return [read(name, model) for name, model in listed]


def split_ensemble(text: str) -> list[str]:
    """`A+B` to its members. A file or folder may have a plus in its name."""
    if "+" not in text or os.path.exists(text):  # noqa: PTH110 (Path raises on long names)
        return [text]
    members = [member.strip() for member in text.split("+")]
    if not all(members):
        raise CogoError(f"The ensemble '{text}' has an empty member. Write it like A+B.")
    return members


def open_surrogate(
    model: Model | EnsembleSpec,
    execution: Execution,
    size: tuple[int, int] | None = None,
    usual_size: tuple[int, int] | None = None,
    hashed: bool = True,
) -> AnySurrogate:
    """The sizes matter only for a module that states none; see `adopt_module`.

    A lone name or checkpoint is always hashed, since its surrogate is kept for later runs.
    """
    if isinstance(model, ModelSpec) and model.is_graph:
        return open_exported(
            model, execution.backend, execution.device, execution.precision, execution.batch_size
        )
    device = resolve_device(execution.device)
    if isinstance(model, ModelSpec):
        return load_surrogate(
            model, device, resolve_precision(execution.precision, device, model.model)
        )
    precision = resolve_precision(execution.precision, device)
    classifiers = load_members(model, size, usual_size)
    return Surrogate(classifiers, device, PRECISIONS[precision], model.name, hashed)


def load_members(
    model: Model | EnsembleSpec,
    size: tuple[int, int] | None = None,
    usual_size: tuple[int, int] | None = None,
) -> list[Classifier]:
    members = members_of(model)
    # In an ensemble, a ViT inside a user's module keeps its own size.
    sizes = (size, usual_size) if len(members) == 1 else (None, size or usual_size)
    return [
        load_member(each)
        if isinstance(each, ModelSpec)
        else adopt_module(each.model, each.name, *sizes)
        for each in members
    ]


def members_of(model: Model | EnsembleSpec) -> tuple[Model, ...]:
    return model.members if isinstance(model, EnsembleSpec) else (model,)


def probe_behaviour(model: Model | EnsembleSpec, surrogate: AnySurrogate) -> list[float] | None:
    """Weights do not show an edit to a module's code or hooks, but its gradient does."""
    sums: list[float] = []
    for member, size in zip(members_of(model), surrogate.member_sizes, strict=True):
        if isinstance(member, PythonModel):
            # In fp32, since 16-bit rounding alone moves a ViT's gradient between machines.
            classifier = adopt_module(member.model, member.name, size)
            exact = Surrogate(classifier, surrogate.device, torch.float32)
            label = torch.zeros(1, dtype=torch.int64, device=exact.device)
            gradient = exact.gradient(exact.probe_image(), label, cross_entropy, {}).image
            sums += [float(part.nansum()) for part in gradient.flatten().chunk(32)]
    return sums or None


def open_targets(models: list[Model], execution: Execution) -> list[Target]:
    return [
        open_target(model, execution.backend, execution.device, execution.batch_size)
        if isinstance(model, ModelSpec)
        else adopt_target(model.model, model.name, execution.backend, execution.device)
        for model in models
    ]
