"""The Python calls that export, compile and compare models."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import torch
from pydantic import Field
from torch import nn

from cogo_engine.errors import CogoError
from cogo_engine.onnx_graph import Precision
from cogo_runtime.api import Method, PathLike, Targets
from cogo_runtime.attacks.presets import parse_attack
from cogo_runtime.exporting import engine, target
from cogo_runtime.exporting.surrogate import write_surrogate
from cogo_runtime.models.classifier import adopt_module, brings_preprocessing, load_classifier
from cogo_runtime.models.spec import ModelSpec, resolve_spec
from cogo_runtime.run.options import Execution
from cogo_runtime.run.parity import Parity, compare_decisions
from cogo_runtime.run.participants import identify
from cogo_runtime.settings import AnyCase, Settings
from cogo_runtime.surrogate.loading import SurrogateSource


class _Options(Settings):
    precision: AnyCase[Precision] = "fp32"
    calibration_images: Annotated[int, Field(ge=1)] | None = None
    max_batch: Annotated[int, Field(ge=1, le=4096)] | None = None
    limit: Annotated[int, Field(ge=1, le=10_000)] = 100


def export_target(
    model: PathLike | nn.Module,
    out: PathLike,
    precision: str = "fp32",
    *,
    data: PathLike | None = None,
    calibration_images: int | None = None,
    progress: bool = True,
) -> Path:
    """Does what `cogo export target` does. `model` may be a timm or Hugging Face module."""
    options = _Options.parse(
        {"precision": precision, "calibration_images": calibration_images}, "Options"
    )
    request = Path(out), options.precision, Path(data) if data else None, options.calibration_images
    target.check_request(*request)
    with torch.inference_mode(False):
        if isinstance(model, nn.Module):
            name = type(model).__name__
            if not brings_preprocessing(model):
                raise CogoError(
                    f"{name} is not a timm or Hugging Face model, so its preprocessing is unknown. "
                    "Export it with torch.onnx.export, and describe the file in a .toml."
                )
            spec, classifier = ModelSpec(model=name, name=name), adopt_module(model, name)
        else:
            spec = resolve_spec(model)
            if spec.is_graph:
                raise CogoError(
                    f"{spec.name} is already exported. Name the model that it came from."
                )
            classifier = load_classifier(spec)
        target.write_target(classifier, spec, *request, progress)
    return Path(out)


def export_surrogate(
    model: SurrogateSource,
    out: PathLike,
    attack: Method | None = None,
    *,
    size: tuple[int, int] | None = None,
) -> Path:
    """Does what `cogo export surrogate` does. `size` is for a module that states none."""
    preset = None if attack is None else parse_attack(attack)
    with torch.inference_mode(False):
        write_surrogate(identify([model], "surrogate")[0], preset, Path(out), size)
    return Path(out)


def compile_engine(
    model: PathLike,
    out: PathLike,
    *,
    max_batch: int | None = None,
    bare: bool = False,
    device: str | torch.device = "auto",
) -> Path:
    """Does what `cogo compile` does."""
    options = _Options.parse({"max_batch": max_batch}, "Options")
    engine.compile_engine(resolve_spec(model), Path(out), options.max_batch, bare, str(device))
    return Path(out)


def parity(
    run: PathLike,
    targets: Targets,
    backends: str | Sequence[str] = "auto",
    *,
    limit: int = 100,
    device: str | torch.device = "auto",
    batch_size: int | str = "auto",
    progress: bool = True,
) -> Parity:
    """Does what `cogo parity` does: takes two targets, or one and two back ends."""
    executions = [
        Execution.from_options({"device": device, "backend": backend, "batch_size": batch_size})
        for backend in ([backends] if isinstance(backends, str) else backends or ["auto"])
    ]
    options = _Options.parse({"limit": limit}, "Options")
    return compare_decisions(Path(run), targets, executions, options.limit, progress)
