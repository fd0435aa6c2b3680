"""Counts and rates from a run's per-image predictions. docs/reports.md defines the fields."""

from dataclasses import dataclass
from functools import cache
from typing import Literal, NamedTuple

import numpy as np

from cogo_runtime.report.statistics import Estimate, mean_rate, wilson_interval
from cogo_runtime.run.manifest import AdversarialSet, Manifest
from cogo_runtime.run.store import RunStore

FAMILIES = ("vit", "cnn", "defended", "other")


@dataclass(frozen=True)
class Cell:
    """One surrogate, attack, budget and target."""

    surrogate: str
    attack: str
    target: str
    eps: float
    eps_levels: int
    images: int
    clean_correct: int
    fooled: int
    adversarial_wrong: int
    asr: float | None
    asr_low: float | None
    asr_high: float | None
    asr_all: float
    white_box: bool
    gradient_passes: int
    reference: Literal["labels", "clean predictions"]
    precision: str
    backend: str
    family: str = "other"
    goal_eligible: int | None = None
    goal_reached: int | None = None
    targeted_asr: float | None = None
    targeted_asr_low: float | None = None
    targeted_asr_high: float | None = None


@dataclass(frozen=True)
class Mean:
    """One attack's mean rates over the black-box targets: all of them, or one family's."""

    surrogate: str
    attack: str
    eps: float
    eps_levels: int
    family: str | None
    targets: list[str]
    asr: float | None
    asr_low: float | None
    asr_high: float | None
    targeted_asr: float | None
    targeted_asr_low: float | None
    targeted_asr_high: float | None


class Column(NamedTuple):
    """A target, a family's mean, or with neither the mean of all black-box targets."""

    target: str | None = None
    family: str | None = None


OVERALL = Column()


class Outcome(NamedTuple):
    """For each image, whether the attack could succeed on a target, and whether it did."""

    eligible: np.ndarray
    success: np.ndarray

    def counts(self) -> tuple[int, int]:
        return int(self.success.sum()), int(self.eligible.sum())

    def rate(self) -> Estimate | None:
        successes, trials = self.counts()
        return Estimate(successes / trials, *wilson_interval(successes, trials)) if trials else None


class Entry(NamedTuple):
    """The headline rate in one column, and the targets behind it."""

    rate: Estimate
    targets: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class Row:
    """One surrogate, attack and budget. Its headline is the targeted rate if the run has goals."""

    images: AdversarialSet
    cells: dict[str, Cell]
    means: list[Mean]
    entries: dict[Column, Entry]
    outcomes: dict[str, Outcome]
    """Each target's, by the headline's measure."""
    answers: dict[str, tuple[np.ndarray, np.ndarray]]
    """Each target's classes for the clean and the adversarial images."""

    @property
    def method(self) -> str:
        return self.images.attack.partition(":")[0]


def stack(outcomes: dict[str, Outcome], targets: tuple[str, ...]) -> Outcome:
    """As [target, image]."""
    return Outcome(*map(np.stack, zip(*(outcomes[target] for target in targets), strict=True)))


def read_rows(store: RunStore, manifest: Manifest) -> list[Row]:
    """A row for each set that has a finished cell."""
    _, labels = store.read_index(manifest)
    goals = store.read_goals(manifest)

    @cache
    def predictions(target: str, key: str) -> np.ndarray | None:
        return store.read_predictions(manifest, manifest.targets[target].scores_key, key)

    rows = []
    for images in manifest.sets:
        answers = {}
        for target in images.targets:
            clean = predictions(target, manifest.clean_key_of(images))
            adversarial = predictions(target, images.key)
            if clean is not None and adversarial is not None:
                answers[target] = clean, adversarial
        if answers:
            rows.append(_row(manifest, images, answers, labels, goals))
    return rows


def _row(
    manifest: Manifest,
    images: AdversarialSet,
    answers: dict[str, tuple[np.ndarray, np.ndarray]],
    labels: np.ndarray | None,
    goals: np.ndarray | None,
) -> Row:
    cells, fooled, steered = {}, {}, {}
    for target, (clean, adversarial) in answers.items():
        reference = clean if labels is None else labels
        was_right, is_wrong = clean == reference, adversarial != reference
        fooled[target] = Outcome(was_right, was_right & is_wrong)
        if goals is not None:
            # Leading a target to an image's true class is no success.
            eligible = (clean != goals) & (reference != goals)
            steered[target] = Outcome(eligible, eligible & (adversarial == goals))
        outcomes = fooled[target], steered.get(target)
        cells[target] = _cell(manifest, images, target, is_wrong, *outcomes)

    headline = steered or fooled
    entries = {
        Column(target): Entry(rate, (target,))
        for target, outcome in headline.items()
        if (rate := outcome.rate())
    }
    means = []
    rated = [t for t in manifest.targets if Column(t) in entries and not cells[t].white_box]
    for family in (None, *FAMILIES):
        targets = tuple(t for t in rated if family in (None, cells[t].family))
        # A mean of whichever targets happen to have finished would change as the run goes on.
        if targets and len(cells) == len(images.targets):
            untargeted, targeted = _mean(fooled, targets), _mean(steered, targets)
            identity = images.surrogate, images.attack, images.levels / 255, images.levels
            rates = *_fields(untargeted), *_fields(targeted)
            means.append(Mean(*identity, family, list(targets), *rates))
            if rate := targeted or untargeted:
                entries[Column(family=family)] = Entry(rate, targets)
    return Row(images, cells, means, entries, headline, answers)


def _mean(outcomes: dict[str, Outcome], targets: tuple[str, ...]) -> Estimate | None:
    if not all(target in outcomes and outcomes[target].eligible.any() for target in targets):
        return None
    eligible, success = stack(outcomes, targets)
    return mean_rate(success, eligible)


def _fields(rate: Estimate | None) -> tuple[float | None, float | None, float | None]:
    return rate or (None, None, None)


def _cell(
    manifest: Manifest,
    images: AdversarialSet,
    target: str,
    is_wrong: np.ndarray,
    fooled: Outcome,
    steered: Outcome | None,
) -> Cell:
    surrogate, record = manifest.surrogates[images.surrogate], manifest.targets[target]
    fooled_count, clean_correct = fooled.counts()
    asr, asr_low, asr_high = _fields(fooled.rate())
    goal_reached, goal_eligible = steered.counts() if steered else (None, None)
    targeted, targeted_low, targeted_high = _fields(steered.rate() if steered else None)
    return Cell(
        surrogate=images.surrogate,
        attack=images.attack,
        target=target,
        eps=images.levels / 255,
        eps_levels=images.levels,
        images=len(is_wrong),
        clean_correct=clean_correct,
        fooled=fooled_count,
        adversarial_wrong=int(is_wrong.sum()),
        asr=asr,
        asr_low=asr_low,
        asr_high=asr_high,
        asr_all=float(is_wrong.mean()),
        white_box=(record.weights_hash or record.scores_key) == surrogate.weights_hash
        or record.unordered_hash in surrogate.member_hashes,
        gradient_passes=images.gradient_passes,
        reference="clean predictions" if manifest.data.label_file is None else "labels",
        precision=surrogate.precision,
        backend=record.backend,
        family=record.family,
        goal_eligible=goal_eligible,
        goal_reached=goal_reached,
        targeted_asr=targeted,
        targeted_asr_low=targeted_low,
        targeted_asr_high=targeted_high,
    )
