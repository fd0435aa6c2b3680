"""The one interface through which every model is scored."""

import uuid
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, Protocol

import torch
from torch import Tensor

from cogo_engine.defences import Defence, defend
from cogo_engine.errors import CogoError, brief
from cogo_engine.hashing import hash_values
from cogo_engine.preprocessing import Preprocessing

Family = Literal["vit", "cnn", "defended", "other"]


class Described(Protocol):
    """What a run records of a target."""

    @property
    def name(self) -> str: ...

    @property
    def fingerprint(self) -> str | None:
        """Changes with the model or its preprocessing. None where that cannot be known."""

    def describe(self) -> dict[str, Any]:
        """For the run's record: `backend`, `device`, `weights_hash`, `family` and any settings."""


class Target(Described, Protocol):
    def __call__(self, images: Tensor) -> Tensor:
        """uint8 NCHW RGB images of any size to one row of class scores each."""


class Runner(Protocol):
    """A back end: preprocessed float32 NCHW to the model's raw output."""

    backend: str
    device: torch.device

    def __call__(self, inputs: Tensor) -> Tensor: ...


@dataclass(frozen=True)
class ModelTarget:
    name: str
    runner: Runner
    preprocessing: Preprocessing
    weights_hash: str
    model_hash: str
    class_offset: int = 0
    family: Family = "other"
    unordered_hash: str | None = None
    precision: str | None = "fp32"
    """None for someone else's engine, which does not show it."""
    reference: Callable[[], Target] | None = None
    """Opens the model that we compiled this one from."""
    defences: tuple[Defence, ...] = ()
    class_names: list[str] | None = None

    @property
    def fingerprint(self) -> str:
        settings = self.preprocessing.settings(), self.class_offset
        return hash_values(self.model_hash, *settings, *self._defences())

    def _defences(self) -> list[dict[str, Any]]:
        return [defence.model_dump() for defence in self.defences]

    def describe(self) -> dict[str, Any]:
        in_front = {"defences": self._defences()} if self.defences else {}
        return {
            "backend": self.runner.backend,
            "device": self.runner.device.type,
            "weights_hash": self.weights_hash,
            "unordered_hash": self.unordered_hash,
            "family": self.family,
            "precision": self.precision,
            "preprocessing": self.preprocessing.settings()
            | {"class_offset": self.class_offset}
            | in_front,
        }

    def inputs(self, images: Tensor) -> Tensor:
        """What the model gets for these images."""
        defended = defend(images, self.defences) if self.defences else images
        return self.preprocessing(defended, self.runner.device)

    def __call__(self, images: Tensor) -> Tensor:
        output = self.runner(self.inputs(images))
        scores = _as_scores(output, len(images), self.name)
        if scores.shape[1] - self.class_offset < 2:
            raise CogoError(
                f"Target '{self.name}' has {scores.shape[1]} classes, so class_offset = "
                f"{self.class_offset} leaves fewer than two. Lower it."
            )
        return scores[:, self.class_offset :]


@dataclass(frozen=True)
class CallableTarget:
    """A user's function, which does its own preprocessing."""

    name: str
    function: Callable[[Tensor], Any]
    device: torch.device
    weights_hash: str | None = None
    family: Family = "other"
    unordered_hash: str | None = None
    fingerprint: None = None

    def describe(self) -> dict[str, Any]:
        return {
            "backend": "callable",
            "device": self.device.type,
            "weights_hash": self.weights_hash,
            "unordered_hash": self.unordered_hash,
            "family": self.family,
        }

    def __call__(self, images: Tensor) -> Tensor:
        try:
            with torch.no_grad():
                output = torch.as_tensor(self.function(images.to(self.device, copy=True)))
        except Exception as error:
            raise CogoError(
                f"Target '{self.name}' failed: {brief(error)}. It must take a uint8 tensor "
                "[images, 3, height, width] and return scores [images, classes]."
            ) from error
        return _as_scores(output, len(images), self.name)


def scores_key(target: Described) -> str:
    """Stored scores are reused only under an equal key, and so never for a callable."""
    for_reports = ("family", "unordered_hash", "precision")
    settings = {key: value for key, value in target.describe().items() if key not in for_reports}
    return hash_values(target.fingerprint or uuid.uuid4().hex, settings)


def _as_scores(output: Tensor, images: int, name: str) -> Tensor:
    if output.ndim < 2 or len(output) != images or sum(n > 1 for n in output.shape[1:]) != 1:
        raise CogoError(
            f"Target '{name}' returned shape {list(output.shape)} for {images} images. "
            "A classifier returns [images, classes], with at least two classes."
        )
    scores = output.detach().reshape(images, -1).cpu().double()
    if not scores.amax(1).isfinite().all():
        raise CogoError(
            f"Target '{name}' returned NaN or infinite scores. "
            "Check its weights and its preprocessing."
        )
    return scores
