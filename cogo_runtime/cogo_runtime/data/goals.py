"""The classes that a targeted attack aims for."""

import logging
from dataclasses import dataclass

from cogo_engine.errors import CogoError
from cogo_engine.hashing import hash_values
from cogo_runtime.data.image_set import ImageSet

log = logging.getLogger("cogo")


@dataclass(frozen=True)
class Goals:
    source: str
    classes: list[int]


def choose_goals(data: ImageSet, classes: int, seed: int, goal: int | None) -> Goals:
    """`goal` for every image; or else the label file's column; or else a draw for each."""
    if goal is not None:
        if goal >= classes:
            raise CogoError(
                f"--target-class {goal} is out of range: the surrogate has classes 0 to "
                f"{classes - 1}."
            )
        goals = Goals(f"class {goal}", [goal] * len(data.names))
    elif data.labels is None:
        raise CogoError(
            f"{data.source.origin}: --targeted needs labels, to aim each image at another class "
            "than its own. Add labels.csv, or give --target-class."
        )
    elif data.listed_goals:
        goals = Goals("the label file", data.listed_goals)
    else:
        pairs = zip(data.hashes, data.labels, strict=True)
        goals = Goals("a seeded draw", [_draw(seed, *pair, classes) for pair in pairs])
    if data.labels is not None:
        check_goals(goals.classes, data.labels)
    return goals


def check_goals(goals: list[int], labels: list[int]) -> None:
    """An image that belongs to its goal class cannot be misled there."""
    own = sum(goal == label for goal, label in zip(goals, labels, strict=True))
    if own and own == len(labels):
        raise CogoError("Every image's goal is its own label. Choose other goal classes.")
    if own:
        log.warning("%d of %d images have their own label as their goal", own, len(labels))


def _draw(seed: int, image_hash: str, label: int, classes: int) -> int:
    """Uniform over the other classes, from nothing but the seed and this image."""
    offset = 1 + int(hash_values("goal", seed, image_hash), 16) % (classes - 1)
    return (label + offset) % classes
