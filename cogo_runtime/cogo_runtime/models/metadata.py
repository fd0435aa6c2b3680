"""What our exports say about themselves. docs/export.md describes the format."""

import json
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ValidationError

from cogo_engine.errors import CogoError, brief
from cogo_engine.preprocessing import Preprocessing

FORMAT_VERSION = 1


class TargetMetadata(BaseModel):
    format_version: int = FORMAT_VERSION
    kind: Literal["target"] = "target"
    settings: dict[str, Any]
    """Keys of a model's .toml."""
    model: str | None = None
    classes: int | None = None
    class_names: list[str] | None = None
    unordered_hash: str | None = None
    """Of the float weights, by which a report knows a white-box cell."""


class DrawInput(BaseModel):
    input: str
    rule: str
    shape: tuple[Literal["batch"], int, int]
    """[batch, site that the rule acts at, draw]"""
    distribution: Literal["uniform [0, 1)"] = "uniform [0, 1)"


class SurrogateMetadata(BaseModel):
    format_version: int = FORMAT_VERSION
    kind: Literal["surrogate"] = "surrogate"
    model: str
    preprocessing: Preprocessing
    classes: int
    class_names: list[str] | None = None
    weights_hash: str
    member_hashes: list[str]
    attack: str | None
    loss: dict[str, Any]
    rules: list[dict[str, Any]]
    draws: list[DrawInput]
    qkv_layers: dict[str, str]
    """The attention layer behind each qkv output."""
    sites: list[dict[str, Any]]
    activation_bytes: int
    """The activations that a pass holds for each input."""


def read_metadata(text: str | None, path: Path) -> TargetMetadata | SurrogateMetadata | None:
    if text is None:
        return None
    try:
        values = json.loads(text)
        version = values["format_version"]
        if version == FORMAT_VERSION:
            kind = SurrogateMetadata if values["kind"] == "surrogate" else TargetMetadata
            return kind.model_validate(values)
    except (ValueError, KeyError, TypeError, ValidationError) as error:
        raise CogoError(
            f"{path}: its metadata is damaged: {brief(error)}. Export the model again."
        ) from error
    raise CogoError(
        f"{path} has format version {version}, and this release reads {FORMAT_VERSION}. "
        "Upgrade cogo-runtime."
    )
