"""Checks on a run's models, made before any time is spent on the attack."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from cogo_engine.errors import CogoError, brief
from cogo_engine.target import Target
from cogo_runtime.data.batches import OWN_SIZE
from cogo_runtime.run.manifest import Manifest

_ANY_SIZE = (224, 224)


def check_target_in_run(target: Target, manifest: Manifest) -> None:
    for name, surrogate in manifest.surrogates.items():
        check_target(target, name, surrogate.classes, surrogate.size, manifest.data.has_classes)


def check_target(
    target: Target, surrogate: str, classes: int, size: tuple[int, int], labelled: bool
) -> int:
    """That it runs, reads 8-bit pixels as such, and has the labels' classes. Returns how many."""
    white = torch.full((2, 3, *(_ANY_SIZE if size == OWN_SIZE else size)), 255, dtype=torch.uint8)
    try:
        with _first_layer_inputs() as seen:
            width = target(white).shape[1]
    except CogoError:
        raise
    except Exception as error:
        raise CogoError(
            f"Target '{target.name}' failed: {brief(error)}. Check `size` in its .toml."
        ) from error
    if target.fingerprint is None and seen and seen[0].abs().max() > 256:
        raise CogoError(
            f"Target '{target.name}' seems to expect pixels in [0, 1], but targets get uint8 "
            "images, from 0 to 255. Wrap it: lambda images: model(images / 255)."
        )
    if labelled and width != classes:
        remedy = (
            "For a target with classes of its own, give the attack loss=features, give the "
            "surrogate a class_map, or make one with 'cogo adapt'."
        )
        if width == classes + 1:
            remedy = "If its first class is a background class, add class_offset = 1 to its .toml."
        raise CogoError(
            f"Target '{target.name}' has {width} classes, but {surrogate} has {classes}. {remedy}"
        )
    return width


@contextmanager
def _first_layer_inputs() -> Iterator[list[Tensor]]:
    """What reaches the first convolution or linear layer. No preprocessing there exceeds 255."""
    seen: list[Tensor] = []

    def record(layer: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        if not seen and isinstance(layer, nn.Conv2d | nn.Linear):
            seen.extend(tensor.float() for tensor in inputs[:1])

    with nn.modules.module.register_module_forward_pre_hook(record):
        yield seen
