"""Stored runs whose predictions are given, not computed."""

import numpy as np

from cogo_engine.hashing import hash_values
from cogo_runtime.report.results import load_report
from cogo_runtime.run.manifest import (
    AdversarialSet,
    DataRecord,
    Manifest,
    SurrogateRecord,
    TargetRecord,
)
from cogo_runtime.run.store import RunStore


def first(count, of):
    """Answers for images that are all of class 0: the first `count` wrong."""
    return [1] * count + [0] * (of - count)


class ScriptedRun:
    """Every image is labelled 0. The attacked images are the clean ones with random signs added."""

    def __init__(self, root, count, goals=None, names=None, size=16, shard=20):
        self.store, self.count, self.size = RunStore(root), count, size
        data = DataRecord(
            folder="/home/alice/photos",
            label_file="/home/alice/photos/labels.csv",
            skip=0,
            limit=None,
            images=count,
            images_hash="ab" * 32,
            shard_images=shard,
            goals="/home/alice/goals.csv" if goals else None,
        )
        self.manifest = Manifest(seed=0, data=data)
        self.names = names or [f"{index:03}.png" for index in range(count)]
        self.store.write_index(self.manifest, self.names, self.names, [0] * count, goals)
        self.clean_key = self.manifest.clean_key((size, size))
        self.clean = np.random.default_rng(0).integers(64, 192, (count, 3, size, size), np.uint8)
        for number, part in enumerate(data.shards()):
            self.store.write_pixels(self.clean_key, number, self.clean[part])

    def surrogate(self, name, members=(), classes=10):
        self.manifest.surrogates[name] = SurrogateRecord(
            fingerprint="f",
            weights_hash=hash_values(name),
            member_hashes=list(map(hash_values, members)),
            size=(self.size, self.size),
            classes=classes,
            mean=(0.5,),
            std=(0.5,),
            device="cpu",
            precision="fp32",
            batch_size=1,
            behaviour=None,
        )

    def target(self, name, family="other", clean=None):
        """It has the weights of the surrogate of the same name."""
        self.manifest.targets[name] = TargetRecord(
            fingerprint=None,
            scores_key=hash_values(name)[:16],
            weights_hash=hash_values(name),
            unordered_hash=hash_values(name),
            backend="torch",
            device="cpu",
            batch_size=1,
            family=family,
        )
        self._predict(name, self.clean_key, [0] * self.count if clean is None else clean)

    def attack(self, name, answers, surrogate="S", levels=8, passes=10, **parameters):
        """`answers` has each target's classes, or None while it has not scored them."""
        if surrogate not in self.manifest.surrogates:
            self.surrogate(surrogate)
        images = AdversarialSet(
            key=hash_values(surrogate, name, levels)[:16],
            surrogate=surrogate,
            attack=name,
            parameters=parameters,
            levels=levels,
            gradient_passes=passes,
            targets=list(answers),
        )
        signs = np.random.default_rng(len(self.manifest.sets)).choice([-1, 1], self.clean.shape)
        attacked = (self.clean + levels * signs).astype(np.uint8)
        self.manifest.sets.append(images)
        for number, part in enumerate(self.manifest.data.shards()):
            self.store.write_adversarial(images, number, self.clean[part], attacked[part])
        for target, classes in answers.items():
            if target not in self.manifest.targets:
                self.target(target)
            if classes is not None:
                self._predict(target, images.key, classes)
        return attacked

    def report(self):
        self.store.write_manifest(self.manifest)
        return load_report(self.store.root)

    def _predict(self, target, key, classes):
        scores_key = self.manifest.targets[target].scores_key
        for number, part in enumerate(self.manifest.data.shards()):
            names, part_classes = self.names[part], np.array(classes[part])
            self.store.write_predictions(scores_key, key, number, names, part_classes)
