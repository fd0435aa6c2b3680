"""Does a run's tasks. A local run and each Ray worker use this one class."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import torch

from cogo_engine.errors import CogoError
from cogo_engine.target import ModelTarget, Target
from cogo_runtime.attacks.acceleration import choose_compiling
from cogo_runtime.attacks.loop import attack_images
from cogo_runtime.attacks.square import SquareAttack, search_squares
from cogo_runtime.data.batches import OWN_SIZE, map_by_size
from cogo_runtime.run.clean import CleanReader
from cogo_runtime.run.damage import forget_predictions
from cogo_runtime.run.first_use import check_first_use
from cogo_runtime.run.loaded import Loaded
from cogo_runtime.run.memory import within_memory
from cogo_runtime.run.plan import precision_of
from cogo_runtime.run.preflight import score_in_parts
from cogo_runtime.run.store import RunStore
from cogo_runtime.run.tasks import Assignment, Task
from cogo_runtime.surrogate.exported import AnySurrogate

Progress = Callable[[int], object]


@dataclass
class Lowered:
    """The batch sizes that memory forced on models."""

    surrogates: dict[str, int] = field(default_factory=dict)
    targets: dict[str, int] = field(default_factory=dict)


class ShardWorker:
    def __init__(self, store: RunStore, assignment: Assignment, loaded: Loaded) -> None:
        self._store, self._assignment, self._loaded = store, assignment, loaded
        self._manifest = manifest = assignment.manifest
        self._sets = {images.key: images for images in manifest.sets}
        self._parts = manifest.data.shards()
        self._names, self._labels = store.read_index(manifest)
        self._goals = store.read_goals(manifest)
        self._checked: set[tuple[str, bool]] = set()
        self.lowered = Lowered()

    def run(
        self, tasks: Sequence[Task], on_progress: Progress, clean: CleanReader | None = None
    ) -> None:
        """Reads the next shard and stores the last one while it works on this one."""
        if not tasks:
            return
        with ThreadPoolExecutor(1) as reader, ThreadPoolExecutor(1) as writer:
            reading = reader.submit(self._read, tasks[0], clean)
            writing: Future[None] | None = None
            for task, following in zip(tasks, [*tasks[1:], None], strict=True):
                pixels = reading.result()
                if following:
                    reading = reader.submit(self._read, following, clean)
                work = self._attack if task.target is None else self._score
                result = map_by_size(partial(work, task, on_progress), pixels)
                if writing:
                    writing.result()
                writing = writer.submit(self._write, task, pixels, result)
        if writing:
            writing.result()

    def _read(self, task: Task, clean: CleanReader | None) -> np.ndarray:
        images = self._sets[task.set_key]
        if clean:
            clean.wait_for(self._manifest.clean_key_of(images), task.shard)
        is_clean = task.target is None or task.clean
        read = self._store.read_clean if is_clean else self._store.read_adversarial
        return read(self._manifest, images, task.shard)

    def _write(self, task: Task, pixels: np.ndarray, result: np.ndarray) -> None:
        images = self._sets[task.set_key]
        if task.target is None:
            forget_predictions(self._store, self._manifest, images.key, task.shard)
            self._store.write_adversarial(images, task.shard, pixels, result)
            return
        key = self._manifest.clean_key_of(images) if task.clean else images.key
        scores_key = self._manifest.targets[task.target].scores_key
        names = self._names[self._parts[task.shard]]
        self._store.write_predictions(scores_key, key, task.shard, names, result)

    def _attack(
        self, task: Task, on_progress: Progress, places: list[int], pixels: np.ndarray
    ) -> np.ndarray:
        images = self._sets[task.set_key]
        name, attack = images.surrogate, self._assignment.attacks[images.key]
        record, targeted = self._manifest.surrogates[name], self._goals is not None
        classes = self._goals if targeted else self._labels
        own = (
            None
            if classes is None
            else torch.tensor(classes[self._parts[task.shard]][places]).long()
        )
        if isinstance(attack, SquareAttack):
            target = self._target(self._assignment.queried[name])
            grey = isinstance(target, ModelTarget) and target.preprocessing.channels == "grey"
            search = partial(search_squares, attack, target, grey=grey)
        else:
            surrogate, asked = self._surrogate(name), self._loaded.execution.compile
            # Images at their own sizes would need a compilation each.
            alike = len(pixels) if record.size == OWN_SIZE else self._manifest.data.images
            compiling = choose_compiling(asked, attack, surrogate, record.batch_size, alike)
            search = partial(attack_images, attack, surrogate, compiling=compiling)

        def work(batch: int) -> np.ndarray:
            arguments = own, images.levels, self._manifest.seed, batch, on_progress
            return search(torch.from_numpy(pixels), *arguments, targeted=targeted).numpy()

        return _fitting(work, self.lowered.surrogates, name, record.batch_size)

    def _score(
        self, task: Task, on_progress: Progress, _places: list[int], pixels: np.ndarray
    ) -> np.ndarray:
        name, images = task.target, self._sets[task.set_key]
        assert name is not None
        target = self._target(name)
        is_attacked = not task.clean and bool(images.gradient_passes or images.queries)

        def work(batch: int) -> np.ndarray:
            if (name, is_attacked) not in self._checked:
                check_first_use(target, torch.from_numpy(pixels), batch, is_attacked)
                self._checked.add((name, is_attacked))
            return score_in_parts(target, pixels, batch).argmax(1)

        classes = _fitting(
            work, self.lowered.targets, name, self._manifest.targets[name].batch_size
        )
        on_progress(len(pixels))
        return classes

    def _surrogate(self, name: str) -> AnySurrogate:
        record = self._manifest.surrogates[name]
        found = self._loaded.surrogate(self._assignment.surrogates[name])
        _check_planned(
            f"surrogate '{name}'",
            (record.fingerprint, record.device, record.backend, record.precision),
            (found.fingerprint, found.device.type, found.backend, precision_of(found)),
        )
        return found

    def _target(self, name: str) -> Target:
        record = self._manifest.targets[name]
        target = self._loaded.target(self._assignment.targets[name])
        found = target.describe()
        _check_planned(
            f"target '{name}'",
            (record.fingerprint, record.device, record.backend),
            (target.fingerprint, found["device"], found["backend"]),
        )
        return target


def _fitting(
    work: Callable[[int], np.ndarray], lowered: dict[str, int], name: str, planned: int
) -> np.ndarray:
    result, batch = within_memory(work, lowered.get(name, planned), name)
    if batch != planned:
        lowered[name] = batch
    return result


def _check_planned(model: str, planned: tuple[object, ...], found: tuple[object, ...]) -> None:
    """A model is opened again to be used, maybe hours later or on another machine."""
    if planned[0] != found[0]:
        raise CogoError(
            f"The {model} has other weights or settings than when the run was planned. Give every "
            "machine the same files, leave them as they are, and repeat the command."
        )
    if planned != found:
        here, there = (", ".join(map(str, each[1:])) for each in (found, planned))
        raise CogoError(
            f"The {model} was planned for {there}, but opens here on {here}. Use machines that "
            "are alike, or name the --device, --backend and --precision."
        )
