"""The work on a run's shards: each function skips those that are already stored."""

import numpy as np
import torch

from cogo_engine.target import Target
from cogo_runtime.attacks.loop import attack_images
from cogo_runtime.attacks.method import Attack
from cogo_runtime.data.folder import ImageFolder
from cogo_runtime.progress import progress_bar
from cogo_runtime.run.manifest import AdversarialSet, Manifest
from cogo_runtime.run.store import RunStore
from cogo_runtime.surrogate.model import Surrogate


class ShardWork:
    def __init__(self, store: RunStore, manifest: Manifest, show_progress: bool) -> None:
        self._store, self._manifest, self._show_progress = store, manifest, show_progress
        self._names, self._labels = store.read_index(manifest)
        self._shards = dict(enumerate(manifest.data.shards()))

    def load(self, folder: ImageFolder, size: tuple[int, int]) -> None:
        key = self._manifest.clean_key(size)
        missing = [shard for shard in self._shards if not self._store.has_images(key, shard)]
        with progress_bar("Reading", self._count(missing), "image", self._show_progress) as bar:
            for shard in missing:
                pixels = folder.load(self._shards[shard], size)
                self._store.write_pixels(key, shard, pixels)
                bar.update(len(pixels))

    def attack(self, jobs: list[tuple[AdversarialSet, Attack, Surrogate, int]]) -> None:
        """Each job ends with its batch size. One bar covers them all, for one time estimate."""
        missing = {
            images.key: [s for s in self._shards if not self._store.has_images(images.key, s)]
            for images, *_ in jobs
        }
        passes = sum(self._count(missing[job[0].key]) * job[0].gradient_passes for job in jobs)
        with progress_bar("Attacking", passes, "pass", self._show_progress) as bar:
            for images, attack, surrogate, batch_size in jobs:
                bar.set_postfix_str(attack.name, refresh=False)
                for shard in missing[images.key]:
                    clean = self._store.read_clean(self._manifest, images, shard)
                    adversarial = attack_images(
                        attack,
                        surrogate,
                        torch.from_numpy(clean),
                        self._labels_of(shard),
                        images.levels,
                        self._manifest.seed,
                        batch_size,
                        bar.update,
                    )
                    self._store.write_adversarial(images, shard, clean, adversarial.numpy())

    def score(self, targets: list[Target], sets: list[AdversarialSet], adversarial: bool) -> None:
        """Scores the sets' adversarial images, or the clean images that they start from."""
        records = self._manifest.targets
        by_key = {s.key if adversarial else self._manifest.clean_key_of(s): s for s in sets}
        work = {
            (key, shard): [
                target
                for target in targets
                if not self._store.has_predictions(records[target.name].scores_key, key, shard)
            ]
            for key in by_key
            for shard in self._shards
        }
        total = sum(self._count([shard]) * len(waiting) for (_, shard), waiting in work.items())
        description = "Scoring" if adversarial else "Scoring clean images"
        with progress_bar(description, total, "image", self._show_progress) as bar:
            for (key, shard), waiting in work.items():
                if not waiting:
                    continue
                pixels = self._read(by_key[key], shard, adversarial)
                for target in waiting:
                    record = records[target.name]
                    batches = torch.from_numpy(pixels).split(record.batch_size)
                    classes = torch.cat([target(batch).argmax(1) for batch in batches]).numpy()
                    names = self._names[self._shards[shard]]
                    self._store.write_predictions(record.scores_key, key, shard, names, classes)
                    bar.update(len(names))

    def _read(self, images: AdversarialSet, shard: int, adversarial: bool) -> np.ndarray:
        if adversarial:
            return self._store.read_adversarial(self._manifest, images, shard)
        return self._store.read_clean(self._manifest, images, shard)

    def _labels_of(self, shard: int) -> torch.Tensor | None:
        if self._labels is None:
            return None
        return torch.tensor(self._labels[self._shards[shard]], dtype=torch.int64)

    def _count(self, shards: list[int]) -> int:
        return sum(self._shards[shard].stop - self._shards[shard].start for shard in shards)
