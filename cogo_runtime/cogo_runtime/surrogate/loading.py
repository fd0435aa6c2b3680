"""From what a user names to a surrogate that is ready to run."""

import os
from collections.abc import Sequence
from functools import lru_cache

import torch
from torch import nn

from cogo_engine.errors import CogoError
from cogo_runtime.models.classifier import Classifier, load_classifier
from cogo_runtime.models.spec import ModelSpec, is_local
from cogo_runtime.surrogate.model import Surrogate
from cogo_runtime.surrogate.precision import PRECISIONS

_Model = str | os.PathLike[str] | nn.Module
SurrogateSource = _Model | Sequence[_Model]

_TARGET_ONLY = ("pixel_range", "channels", "interpolation", "crop", "class_offset", "backend")


def load_member(spec: ModelSpec) -> Classifier:
    if spec.is_graph:
        raise CogoError(
            f"{spec.name} is a finished graph, which cannot join an ensemble or be exported. "
            "Name the model that it was made from."
        )
    spec.refuse((*_TARGET_ONLY, "family"), "a surrogate")
    return load_classifier(spec)


def load_surrogate(spec: ModelSpec, device: torch.device, precision: str) -> Surrogate:
    # A file may change between calls; a timm name's weights do not.
    load = _load if is_local(spec.model) else _load_remembering_last
    return load(spec, device, precision)


def forget_surrogate() -> None:
    _load_remembering_last.cache_clear()


def _load(spec: ModelSpec, device: torch.device, precision: str) -> Surrogate:
    return Surrogate(load_member(spec), device, PRECISIONS[precision])


_load_remembering_last = lru_cache(maxsize=1)(_load)
