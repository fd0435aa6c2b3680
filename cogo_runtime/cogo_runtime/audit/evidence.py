"""One target's answers on a run's images, and the worst case for each image."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from cogo_engine.errors import CogoError
from cogo_runtime.audit.result import Role
from cogo_runtime.run.manifest import AdversarialSet, Manifest
from cogo_runtime.run.store import IndexRow, RunStore


@dataclass(frozen=True)
class Attempt:
    role: Role
    images: AdversarialSet
    clean: np.ndarray
    attacked: np.ndarray


@dataclass(frozen=True)
class Evidence:
    """Copies of an image count once, as they would narrow the bounds and add nothing."""

    manifest: Manifest
    target: str
    rows: list[IndexRow]
    places: list[int]
    """Of each row in the run."""
    attempts: list[Attempt]

    @cached_property
    def labels(self) -> np.ndarray:
        return np.array([row.label for row in self.rows])

    @cached_property
    def clean_correct(self) -> np.ndarray:
        return np.all([attempt.clean == self.labels for attempt in self.attempts], 0)

    @cached_property
    def robust(self) -> np.ndarray:
        return self.clean_correct & ~np.any(list(map(self.fooled, self.attempts)), 0)

    def fooled(self, attempt: Attempt) -> np.ndarray:
        return self.clean_correct & (attempt.attacked != self.labels)


def read_evidence(
    store: RunStore, manifest: Manifest, target: str, sets: Sequence[tuple[Role, AdversarialSet]]
) -> Evidence:
    rows = store.read_rows(manifest)
    first: dict[str, int] = {}
    # By name, so that two runs on the same images keep the same ones, in the same order.
    for place in sorted(range(len(rows)), key=lambda place: rows[place].name):
        first.setdefault(rows[place].sha256, place)
    places = list(first.values())

    def answers(key: str) -> np.ndarray:
        found = store.read_predictions(manifest, manifest.targets[target].scores_key, key)
        if found is None:
            raise CogoError(f"{store.root} is unfinished. Repeat the command that started it.")
        return found[places]

    attempts = [
        Attempt(role, images, answers(manifest.clean_key_of(images)), answers(images.key))
        for role, images in sets
    ]
    return Evidence(manifest, target, [rows[place] for place in places], places, attempts)
