"""Tells files of predictions from the models among a user's targets."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated

from pydantic import Field

from cogo_engine.errors import CogoError
from cogo_engine.target import Family
from cogo_runtime.models.spec import listed_models
from cogo_runtime.settings import AnyCase, Settings, read_toml

# Workbooks cannot be read, but are listed so that the message says to save them as CSV.
_SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx", ".xls")


class PredictionFile(Settings):
    """The keys of a .toml whose model is a CSV file; docs/replay.md describes them."""

    model: str
    name: str | None = None
    family: AnyCase[Family] | None = None
    class_offset: Annotated[int, Field(ge=0)] | None = None


def split_prediction_files(targets: object) -> tuple[list[PredictionFile], object]:
    """The files, and the other targets in a form that `identify` takes."""
    files, others = [], []
    for name, target in listed_models(targets):
        if file := _as_file(target):
            files.append(file.model_copy(update={"name": name}) if name else file)
        else:
            others.append((name, target))
    return files, dict(others) if isinstance(targets, Mapping) else [each for _, each in others]


def refuse_prediction_files(models: object, role: str) -> None:
    # An iterator can be read only once, and that is left to `identify`.
    listed = (
        listed_models(models) if isinstance(models, list | tuple | Mapping) else [(None, models)]
    )
    for file in filter(None, (_as_file(model) for _, model in listed)):
        if role == "surrogate":
            raise CogoError(
                f"{file.model} is a table, and a surrogate must be a model with gradients. Name "
                "one such as vit_small_patch16_224; predictions go to 'cogo score --target'."
            )
        raise CogoError(
            f"{file.model} is a table, and this needs a model to run. Predictions for a finished "
            f"run's images are imported with 'cogo score RUN --target {file.model}'."
        )


def _as_file(reference: object) -> PredictionFile | None:
    if not isinstance(reference, str | os.PathLike):
        return None
    path = Path(reference)
    if path.suffix.lower() == ".toml":
        return _described_in(path)
    if path.suffix.lower() not in _SUFFIXES:
        return None
    beside = _described_in(path.with_suffix(".toml"))
    is_described = beside and Path(beside.model).resolve() == path.resolve()
    return beside if is_described else PredictionFile(model=str(path))


def _described_in(toml: Path) -> PredictionFile | None:
    values = read_toml(toml) if toml.is_file() else {}
    model = Path(str(values.get("model", "")))
    if model.suffix.lower() not in _SUFFIXES:
        return None
    located = {"model": str(toml.parent / model.expanduser())}
    return PredictionFile.parse(values | located, str(toml))
