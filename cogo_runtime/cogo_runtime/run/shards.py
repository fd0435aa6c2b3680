"""The work on a run's shards: each function skips those that are already stored."""

import logging
from collections import defaultdict
from dataclasses import dataclass

import numpy as np
import torch

from cogo_engine.target import Target
from cogo_runtime.attacks.loop import attack_images
from cogo_runtime.attacks.method import Attack
from cogo_runtime.data.image_set import ImageSet
from cogo_runtime.progress import progress_bar
from cogo_runtime.run.first_use import check_first_use
from cogo_runtime.run.manifest import AdversarialSet, Manifest
from cogo_runtime.run.store import RunStore
from cogo_runtime.surrogate.exported import AnySurrogate

log = logging.getLogger("cogo")


@dataclass(frozen=True)
class AttackJob:
    images: AdversarialSet
    attack: Attack
    surrogate: AnySurrogate
    batch_size: int


class ShardWork:
    def __init__(self, store: RunStore, manifest: Manifest, show_progress: bool) -> None:
        self._store, self._manifest, self._show_progress = store, manifest, show_progress
        self._names, self._labels = store.read_index(manifest)
        self._goals = store.read_goals(manifest)
        self._shards = dict(enumerate(manifest.data.shards()))
        self._count = manifest.data.count

    def load(self, data: ImageSet, size: tuple[int, int]) -> None:
        key = self._manifest.clean_key(size)
        missing = self._missing(key)
        with progress_bar("Reading", self._count(missing), "image", self._show_progress) as bar:
            for shard in missing:
                pixels = data.load(self._shards[shard], size)
                self._store.write_pixels(key, shard, pixels)
                bar.update(len(pixels))

    def measure_clean_accuracy(self, jobs: list[AttackJob], targets: list[str]) -> None:
        """Shows wrong labels or preprocessing while there is still time to stop the run."""
        if self._labels is None:
            return
        for name, job in {job.images.surrogate: job for job in jobs}.items():
            clean = torch.from_numpy(self._store.read_clean(self._manifest, job.images, 0))
            answers = torch.cat([job.surrogate.predict(x) for x in clean.split(job.batch_size)])
            right = int(np.sum(answers.cpu().numpy() == self._labels[self._shards[0]]))
            self._manifest.surrogates[name].clean_sample = (right, len(clean))
            log.info("Surrogate %s has %d of the first %d images right", name, right, len(clean))
        key = self._manifest.clean_key_of(jobs[0].images)
        for name in targets:
            scores_key = self._manifest.targets[name].scores_key
            classes = self._store.read_predictions(self._manifest, scores_key, key)
            right = int(np.sum(self._labels == classes))
            log.info("Target %s has %d of %d images right", name, right, len(self._labels))

    def attack(self, jobs: list[AttackJob]) -> None:
        """One progress bar covers all the jobs, for one time estimate."""
        missing = {job.images.key: self._missing(job.images.key) for job in jobs}
        waiting = [job for job in jobs if missing[job.images.key]]
        for name in dict.fromkeys(job.images.surrogate for job in waiting):
            record = self._manifest.surrogates[name]
            log.info(
                "Attacking %d images at %dx%d with %s (%s, %s)",
                *(len(self._names), *record.size, name, record.device, record.precision),
            )
        targeted = self._goals is not None
        passes = sum(self._count(missing[j.images.key]) * j.images.gradient_passes for j in waiting)
        with progress_bar("Attacking", passes, "pass", self._show_progress) as bar:
            for job in waiting:
                bar.set_postfix_str(job.attack.name, refresh=False)
                for shard in missing[job.images.key]:
                    clean = self._store.read_clean(self._manifest, job.images, shard)
                    adversarial = attack_images(
                        job.attack,
                        job.surrogate,
                        torch.from_numpy(clean),
                        self._part(self._goals if targeted else self._labels, shard),
                        job.images.levels,
                        self._manifest.seed,
                        job.batch_size,
                        bar.update,
                        targeted=targeted,
                    )
                    self._store.write_adversarial(job.images, shard, clean, adversarial.numpy())

    def score(self, targets: dict[str, Target], adversarial: bool) -> None:
        """Scores the adversarial or the clean images of every set that lists these targets."""
        records = self._manifest.targets
        sets: dict[str, AdversarialSet] = {}
        work: dict[tuple[str, int], set[str]] = defaultdict(set)
        for images in self._manifest.sets:
            key = images.key if adversarial else self._manifest.clean_key_of(images)
            sets[key] = images
            for shard in self._shards:
                if self._store.has_images(key, shard):
                    work[key, shard] |= {
                        name
                        for name in targets.keys() & images.targets
                        if not self._store.has_predictions(records[name].scores_key, key, shard)
                    }

        read = self._store.read_adversarial if adversarial else self._store.read_clean
        total = sum(self._count([shard]) * len(names) for (_, shard), names in work.items())
        checked: set[tuple[str, bool]] = set()
        description = "Scoring" if adversarial else "Scoring clean images"
        with progress_bar(description, total, "image", self._show_progress) as bar:
            for (key, shard), waiting in work.items():
                if not waiting:
                    continue
                pixels = torch.from_numpy(read(self._manifest, sets[key], shard))
                files = self._names[self._shards[shard]]
                is_attacked = adversarial and sets[key].gradient_passes > 0
                for name in sorted(waiting):
                    if (name, is_attacked) not in checked:
                        checked.add((name, is_attacked))
                        check_first_use(
                            targets[name], pixels, records[name].batch_size, is_attacked
                        )
                    batches = pixels.split(records[name].batch_size)
                    classes = torch.cat([targets[name](x).argmax(1) for x in batches]).numpy()
                    self._store.write_predictions(
                        records[name].scores_key, key, shard, files, classes
                    )
                    bar.update(len(files))

    def _missing(self, key: str) -> list[int]:
        return self._store.missing_shards(self._manifest, key)

    def _part(self, classes: np.ndarray | None, shard: int) -> torch.Tensor | None:
        if classes is None:
            return None
        return torch.tensor(classes[self._shards[shard]], dtype=torch.int64)
