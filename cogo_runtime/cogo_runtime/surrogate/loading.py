"""From what a user names to a surrogate that is ready to run."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import torch
from torch import nn

from cogo_engine.errors import CogoError
from cogo_runtime.models.classifier import Classifier, load_classifier
from cogo_runtime.models.spec import ModelSpec
from cogo_runtime.surrogate.class_map import with_class_map
from cogo_runtime.surrogate.model import Surrogate
from cogo_runtime.surrogate.precision import PRECISIONS

_Model = str | os.PathLike[str] | nn.Module
SurrogateSource = _Model | Sequence[_Model]

DEFAULT_SURROGATE = "vit_small_patch16_224"
_TARGET_ONLY = ("pixel_range", "interpolation", "class_offset", "backend")


def load_member(spec: ModelSpec) -> Classifier:
    if spec.is_graph:
        raise CogoError(
            f"{spec.name} is a finished graph, which cannot join an ensemble or be exported. "
            "Name the model that it was made from."
        )
    spec.refuse((*_TARGET_ONLY, "family", "defences"), "a surrogate")
    if spec.channels != "grey":
        spec.refuse(("channels",), "a surrogate, except as 'grey'")
    model = load_classifier(spec.model_copy(update={"channels": None}), headless_ok=True)
    model = with_class_map(model, Path(spec.class_map)) if spec.class_map else model
    return _colour_blind(model) if spec.channels else model


def _colour_blind(model: Classifier) -> Classifier:
    """A mean for each of its channels spreads the one grey channel over them."""
    own = model.preprocessing
    mean = own.mean * (own.shape[0] // len(own.mean))
    return replace(model, preprocessing=replace(own, channels="grey", mean=mean))


def load_surrogate(spec: ModelSpec, device: torch.device, precision: str) -> Surrogate:
    return Surrogate(load_member(spec), device, PRECISIONS[precision])
