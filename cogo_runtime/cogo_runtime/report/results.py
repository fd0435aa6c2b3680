"""Counts and rates from a run's per-image predictions."""

import os
from collections import defaultdict
from dataclasses import asdict, dataclass
from functools import cache
from pathlib import Path
from statistics import fmean
from typing import Any, Literal

import numpy as np

from cogo_runtime.report.statistics import wilson_interval
from cogo_runtime.run.manifest import AdversarialSet, Manifest
from cogo_runtime.run.store import RunStore


@dataclass(frozen=True)
class Cell:
    """One surrogate, attack, budget and target. docs/runs.md defines the fields."""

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


@dataclass(frozen=True)
class Mean:
    """The mean `asr` of one attack over the targets that are not its surrogate."""

    surrogate: str
    attack: str
    eps: float
    eps_levels: int
    targets: list[str]
    asr: float


@dataclass(frozen=True)
class Report:
    cells: list[Cell]
    means: list[Mean]
    complete: bool
    notes: list[str]
    run: Manifest

    def to_dict(self) -> dict[str, Any]:
        return {
            "cells": [asdict(cell) for cell in self.cells],
            "means": [asdict(mean) for mean in self.means],
            "complete": self.complete,
            "notes": self.notes,
            "run": self.run.model_dump(mode="json"),
        }

    def render(self, format: str = "table") -> str:
        """As `table`, `json`, `csv` or `markdown`."""
        from cogo_runtime.report.formats import render  # it imports this module

        return render(self, format)

    def __str__(self) -> str:
        return self.render()


def load_report(run: str | os.PathLike[str]) -> Report:
    """The report of a stored run. Loads no model."""
    store = RunStore(Path(run))
    manifest = store.read_manifest()
    _, labels = store.read_index(manifest)

    @cache
    def predictions(target: str, key: str) -> np.ndarray | None:
        return store.read_predictions(manifest, manifest.targets[target].scores_key, key)

    cells, means, missing = [], [], 0
    constant: dict[str, int] = {}
    for images in manifest.sets:
        row = []
        for target in images.targets:
            clean = predictions(target, manifest.clean_key_of(images))
            adversarial = predictions(target, images.key)
            if clean is not None and adversarial is not None:
                row.append(_cell(manifest, images, target, labels, clean, adversarial))
                if labels is None and len(clean) >= 5 and len(set(clean)) == 1:
                    constant[target] = clean[0]
        cells += row
        missing += len(images.targets) - len(row)
        rates = {c.target: c.asr for c in row if not c.white_box and c.asr is not None}
        if rates and len(row) == len(images.targets):
            identity = images.surrogate, images.attack, images.levels / 255, images.levels
            means.append(Mean(*identity, list(rates), fmean(rates.values())))

    complete = bool(cells) and not missing
    notes = _notes(cells, means) + _doubts(manifest, cells, constant)
    if not complete:
        notes.insert(
            0,
            f"This run is unfinished: {len(cells)} of {len(cells) + missing} cells are done. "
            "Repeat the 'cogo run' or 'cogo score' command that started it.",
        )
    return Report(cells, means, complete, notes, manifest)


def _cell(
    manifest: Manifest,
    images: AdversarialSet,
    target: str,
    labels: np.ndarray | None,
    clean: np.ndarray,
    adversarial: np.ndarray,
) -> Cell:
    reference = clean if labels is None else labels
    was_right, is_wrong = clean == reference, adversarial != reference
    clean_correct, fooled = int(was_right.sum()), int((was_right & is_wrong).sum())
    low, high = wilson_interval(fooled, clean_correct) if clean_correct else (None, None)
    surrogate = manifest.surrogates[images.surrogate]
    return Cell(
        surrogate=images.surrogate,
        attack=images.attack,
        target=target,
        eps=images.levels / 255,
        eps_levels=images.levels,
        images=len(clean),
        clean_correct=clean_correct,
        fooled=fooled,
        adversarial_wrong=int(is_wrong.sum()),
        asr=fooled / clean_correct if clean_correct else None,
        asr_low=low,
        asr_high=high,
        asr_all=float(is_wrong.mean()),
        white_box=manifest.targets[target].weights_hash == surrogate.weights_hash,
        gradient_passes=images.gradient_passes,
        reference="clean predictions" if labels is None else "labels",
        precision=surrogate.precision,
        backend=manifest.targets[target].backend,
    )


def _notes(cells: list[Cell], means: list[Mean]) -> list[str]:
    notes = []
    if any(cell.reference != "labels" for cell in cells):
        notes.append(
            "The images are unlabelled: each target's own clean prediction is the reference, "
            "so a rate counts changed answers, not errors."
        )
    if any(cell.white_box for cell in cells):
        notes.append("A white-box target has the surrogate's own weights and is in no mean.")
    target_lists = defaultdict(set)
    for mean in means:
        target_lists[mean.surrogate].add(frozenset(mean.targets))
    if any(len(lists) > 1 for lists in target_lists.values()):
        notes.append(
            "The means cover different targets and cannot be compared. "
            "'cogo score' fills in the missing cells."
        )
    return notes


def _doubts(manifest: Manifest, cells: list[Cell], constant: dict[str, int]) -> list[str]:
    """Signs that a model was fed wrongly, which makes targets look robust."""
    accuracy = {f"Target {cell.target}": (cell.clean_correct, cell.images) for cell in cells}
    for name, surrogate in manifest.surrogates.items():
        if surrogate.clean_sample:
            accuracy[f"Surrogate {name}"] = surrogate.clean_sample
    return [
        f"{model} has only {right} of {tried} clean images right. "
        "Check its preprocessing, and that the labels count from 0."
        for model, (right, tried) in accuracy.items()
        if right < tried / 2
    ] + [
        f"Target {target} gives class {answer} for every clean image. Unless they all show one "
        "thing, check its preprocessing."
        for target, answer in constant.items()
    ]
