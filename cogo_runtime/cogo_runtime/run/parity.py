"""Compares two back ends or precisions of a model by their decisions on a run's images."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import torch

from cogo_engine.errors import CogoError
from cogo_engine.parity import batch_sizes, score_at_batch
from cogo_engine.target import Target
from cogo_runtime.data.batches import map_by_size, pack
from cogo_runtime.progress import progress_bar
from cogo_runtime.run.checks import check_target_in_run
from cogo_runtime.run.options import Execution
from cogo_runtime.run.participants import identify, open_targets
from cogo_runtime.run.plan import scoring_batch_size
from cogo_runtime.run.prediction_files import refuse_prediction_files
from cogo_runtime.run.store import RunStore


@dataclass(frozen=True)
class Side:
    target: str
    backend: str
    device: str
    precision: str | None


@dataclass(frozen=True)
class Decisions:
    """One set of images at one batch size. Each pair is of the first side, then the second."""

    surrogate: str
    attack: str | None
    """None for the clean images."""
    eps_levels: int
    batch_size: int
    images: int
    differing: list[str]
    """The images on which the two sides name different classes."""
    clean_correct: tuple[int, int]
    fooled: tuple[int, int] | None


@dataclass(frozen=True)
class Parity:
    sides: tuple[Side, Side]
    rows: list[Decisions]

    @property
    def agree(self) -> bool:
        return not any(row.differing for row in self.rows)


def compare_decisions(
    root: Path, models: object, executions: Sequence[Execution], limit: int, show_progress: bool
) -> Parity:
    store = RunStore(root)
    manifest = store.read_manifest()
    sets = store.finished_sets(manifest)
    pair = _open_pair(models, executions)
    for target in pair:
        check_target_in_run(target, manifest)
    names, labels = store.read_index(manifest)
    count = min(limit, len(names))
    shards = [n for n, part in enumerate(manifest.data.shards()) if part.start < count]
    batches = batch_sizes(max(scoring_batch_size(t, executions[0].batch_size) for t in pair))
    surrogates = dict.fromkeys(images.surrogate for images in sets)
    total = 2 * len(batches) * count * (len(sets) + len(surrogates))

    def decide(read: Callable[[int], np.ndarray]) -> np.ndarray:
        """[batch size, side, image]"""
        pixels = pack([image for shard in shards for image in read(shard)][:count])
        classes = np.empty((len(batches), 2, count), np.int64)
        for index, side in np.ndindex(classes.shape[:2]):
            classes[index, side] = map_by_size(
                partial(_classes, pair[side], batches[index]), pixels
            )
            bar.update(count)
        return classes

    rows = []
    with progress_bar("Comparing", total, "image", show_progress) as bar:
        for surrogate in surrogates:
            own = [images for images in sets if images.surrogate == surrogate]
            clean = decide(partial(store.read_clean, manifest, own[0]))
            truth = clean if labels is None else labels[:count]
            was_right = clean == truth
            for images in (None, *own):
                found = (
                    decide(partial(store.read_adversarial, manifest, images)) if images else clean
                )
                right, fooled = was_right.sum(2), (was_right & (found != truth)).sum(2)
                rows += [
                    Decisions(
                        surrogate,
                        images.attack if images else None,
                        images.levels if images else 0,
                        batch,
                        count,
                        [names[n] for n in np.flatnonzero(found[index, 0] != found[index, 1])],
                        tuple(right[index].tolist()),
                        tuple(fooled[index].tolist()) if images else None,
                    )
                    for index, batch in enumerate(batches)
                ]
    return Parity((_side(pair[0]), _side(pair[1])), rows)


def _classes(target: Target, batch: int, _places: list[int], pixels: np.ndarray) -> np.ndarray:
    return score_at_batch(lambda x: target(x).argmax(1), torch.from_numpy(pixels), batch).numpy()


def _open_pair(models: object, executions: Sequence[Execution]) -> list[Target]:
    refuse_prediction_files(models, "target")
    specs = identify(models, "target")
    if max(len(specs), len(executions)) != 2:
        raise CogoError(
            "Parity compares two things. Give --target twice, or one --target and --backend twice."
        )
    pair = [
        open_targets([specs[n % len(specs)]], executions[n % len(executions)])[0] for n in (0, 1)
    ]
    if _side(pair[0]) == _side(pair[1]) and pair[0].fingerprint == pair[1].fingerprint:
        raise CogoError(
            f"Both sides are {pair[0].name} on {_side(pair[0]).backend}, so they could not differ. "
            "Change one --target or --backend."
        )
    return pair


def _side(target: Target) -> Side:
    found = target.describe()
    return Side(target.name, found["backend"], found["device"], found.get("precision"))
