"""Does a run's tasks. A local run and each Ray worker use this one class."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field

import numpy as np
import torch

from cogo_engine.errors import CogoError
from cogo_runtime.attacks.loop import attack_images
from cogo_runtime.run.clean import CleanReader
from cogo_runtime.run.damage import forget_predictions
from cogo_runtime.run.first_use import check_first_use
from cogo_runtime.run.loaded import Loaded
from cogo_runtime.run.memory import within_memory
from cogo_runtime.run.plan import precision_of
from cogo_runtime.run.store import RunStore
from cogo_runtime.run.tasks import Assignment, Task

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
                result = work(task, torch.from_numpy(pixels), on_progress).numpy()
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

    def _attack(self, task: Task, pixels: torch.Tensor, on_progress: Progress) -> torch.Tensor:
        images = self._sets[task.set_key]
        name, record = images.surrogate, self._manifest.surrogates[images.surrogate]
        surrogate = self._loaded.surrogate(self._assignment.surrogates[name])
        _check_planned(
            f"surrogate '{name}'",
            (record.fingerprint, record.device, record.backend, record.precision),
            (
                surrogate.fingerprint,
                surrogate.device.type,
                surrogate.backend,
                precision_of(surrogate),
            ),
        )
        targeted = self._goals is not None
        classes = self._goals if targeted else self._labels
        own = None if classes is None else torch.tensor(classes[self._parts[task.shard]]).long()
        attack, seed = self._assignment.attacks[images.key], self._manifest.seed

        def work(batch: int) -> torch.Tensor:
            arguments = attack, surrogate, pixels, own, images.levels, seed, batch, on_progress
            return attack_images(*arguments, targeted=targeted)

        return _fitting(work, self.lowered.surrogates, name, record.batch_size)

    def _score(self, task: Task, pixels: torch.Tensor, on_progress: Progress) -> torch.Tensor:
        name = task.target
        assert name is not None
        record, target = (
            self._manifest.targets[name],
            self._loaded.target(self._assignment.targets[name]),
        )
        found = target.describe()
        _check_planned(
            f"target '{name}'",
            (record.fingerprint, record.device, record.backend),
            (target.fingerprint, found["device"], found["backend"]),
        )
        is_attacked = not task.clean and self._sets[task.set_key].gradient_passes > 0

        def work(batch: int) -> torch.Tensor:
            if (name, is_attacked) not in self._checked:
                check_first_use(target, pixels, batch, is_attacked)
                self._checked.add((name, is_attacked))
            return torch.cat([target(part).argmax(1) for part in pixels.split(batch)])

        classes = _fitting(work, self.lowered.targets, name, record.batch_size)
        on_progress(task.work)
        return classes


def _fitting(
    work: Callable[[int], torch.Tensor], lowered: dict[str, int], name: str, planned: int
) -> torch.Tensor:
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
