"""Stops a run whose models get a clean sample wrong, since its rates would mean nothing."""

import logging
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from cogo_engine.errors import CogoError
from cogo_engine.scores import class_leads
from cogo_engine.target import ModelTarget, Target
from cogo_runtime.data.batches import map_by_size
from cogo_runtime.data.sampling import chance_of_at_most
from cogo_runtime.models.spec import ModelSpec
from cogo_runtime.run.memory import within_memory

log = logging.getLogger("cogo")

SAMPLE_IMAGES = 32
_SECOND_SAMPLE_IMAGES = 256  # 32 confirm a swap on a MobileNet as seldom as one time in five
_LEVEL = 1e-3
_OVERRIDE = "If the models and labels are right as they are, add --no-preflight."


@dataclass(frozen=True)
class Sample:
    pixels: np.ndarray
    labels: np.ndarray


def in_batches(
    score: Callable[[Tensor], Tensor], pixels: np.ndarray, batch: int, name: str
) -> Tensor:
    def work(size: int) -> np.ndarray:
        return map_by_size(lambda _, alike: score_in_parts(score, alike, size), pixels)

    return torch.from_numpy(within_memory(work, batch, name)[0])


def score_in_parts(score: Callable[[Tensor], Tensor], pixels: np.ndarray, batch: int) -> np.ndarray:
    return torch.cat([score(part).cpu() for part in torch.from_numpy(pixels).split(batch)]).numpy()


def check_surrogate_answers(
    name: str, model: object, answers: np.ndarray, labels: np.ndarray, classes: int
) -> None:
    shifts = {
        -1: "The labels seem to count from 1: add --label-base 1",
        1: "The labels seem to be one too low: if the file counts from 0, add --label-base 0",
    }
    cause = (
        "Check that the labels belong to these images and use its classes, in its order; for "
        "classes of your own, give the attack loss=features or see 'cogo adapt'"
    )
    _check(f"Surrogate {name}", model, answers, labels, classes, shifts, cause)


def check_target_answers(
    target: Target, model: object, take: Callable[[int], Sample], batch: int
) -> None:
    """The surrogates have passed on the same labels, so the fault lies with this model."""
    sample = take(SAMPLE_IMAGES)
    scores = in_batches(target, sample.pixels, batch, target.name)
    shifts = {
        -1: "Its classes seem to be one too low: check class_offset in its .toml",
        1: "Its first class seems to be a background class: set class_offset = 1 in its .toml",
    }
    cause = "Check its mean, std, pixel_range and channels, and the order of its classes"
    name = f"Target {target.name}"
    is_our_export = isinstance(target, ModelTarget) and target.unordered_hash is not None
    if isinstance(model, ModelSpec) and model.is_graph and (model.channels or not is_our_export):
        cause += ", or have 'cogo inspect' find them"
        swapped = in_batches(_swapped(target), sample.pixels, batch, target.name)
        if (_lead(swapped, sample.labels) - _lead(scores, sample.labels)).nansum() > 0:
            _check_channels(target, take(_SECOND_SAMPLE_IMAGES), batch)
    _check(name, model, scores.argmax(1).numpy(), sample.labels, scores.shape[1], shifts, cause)


def _swapped(target: Target) -> Callable[[Tensor], Tensor]:
    return lambda pixels: target(pixels.flip(1))


def _check_channels(target: Target, sample: Sample, batch: int) -> None:
    """The wrong order can cost only a few points of accuracy, but it lowers most leads."""
    from scipy.stats import wilcoxon  # slow to import, and a rightly fed model never gets here

    leads, swapped = (
        _lead(in_batches(score, sample.pixels, batch, target.name), sample.labels).nan_to_num()
        for score in (target, _swapped(target))
    )
    right, better = int((leads > 0).sum()), int((swapped > 0).sum())
    # Where most answers are wrong, mere doubt would also raise the true class's lead.
    is_accurate = better >= max(right, len(leads) / 4) and bool((swapped != leads).any())
    if is_accurate and wilcoxon(swapped, leads, alternative="greater").pvalue < _LEVEL:
        raise CogoError(
            f"Target {target.name} has {right} of {len(leads)} sampled clean images right, and "
            f"{better} with red and blue swapped, which makes it surer. Correct `channels` in "
            f"its .toml. {_OVERRIDE}"
        )


def _check(
    name: str,
    model: object,
    answers: np.ndarray,
    labels: np.ndarray,
    classes: int,
    shifts: dict[int, str],
    cause: str,
) -> None:
    right, tried = int((answers == labels).sum()), len(labels)
    found = f"{name} has {right} of {tried} sampled clean images right"
    for shift, remedy in shifts.items():
        if _is_rare(shifted := int((answers == labels + shift).sum()), right):
            raise CogoError(f"{found}, but {shifted} with labels one off. {remedy}. {_OVERRIDE}")
    chance = 1 / classes
    is_near_chance = right / tried < chance + 0.1 * (1 - chance)
    if is_near_chance and chance_of_at_most(right, tried, (1 + chance) / 2) < _LEVEL:
        raise CogoError(f"{found}, which is near chance. {cause}. {_OVERRIDE}")
    declared = model.accuracy if isinstance(model, ModelSpec) else None
    if declared and chance_of_at_most(right, tried, declared) < _LEVEL:
        raise CogoError(f"{found}, and its .toml declares {declared:.0%}. {cause}. {_OVERRIDE}")
    log.info("%s", found)


def _is_rare(wins: int, losses: int) -> bool:
    """A one-sided sign test."""
    return wins > 0 and chance_of_at_most(losses, wins + losses, 0.5) < _LEVEL


def _lead(scores: Tensor, labels: np.ndarray) -> Tensor:
    return torch.from_numpy(class_leads(scores.numpy(), labels))
