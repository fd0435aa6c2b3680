"""The units of a run's work, and which of them are still to do."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from cogo_runtime.attacks.method import Attack
from cogo_runtime.run.manifest import AdversarialSet, Manifest
from cogo_runtime.run.options import Share
from cogo_runtime.run.participants import EnsembleSpec, Model
from cogo_runtime.run.store import RunStore


@dataclass(frozen=True)
class Assignment:
    """All that a worker needs besides the run's folder. Models go by their names in the run."""

    manifest: Manifest
    surrogates: dict[str, Model | EnsembleSpec]
    attacks: dict[str, Attack]
    """By the key of their images."""
    targets: dict[str, Model]
    queried: dict[str, str] = field(default_factory=dict)
    """The target behind each surrogate that stands for one."""

    def sets(self) -> list[AdversarialSet]:
        """Those that it makes."""
        return [images for images in self.manifest.sets if images.key in self.attacks]


@dataclass(frozen=True)
class Task:
    """One shard of one set: attacked, or scored by a target."""

    set_key: str
    shard: int
    work: int
    """Gradient passes or queries for an attack, and images for a target."""
    target: str | None = None
    clean: bool = False
    """Whether the target scores the images that the set was made from."""


def attack_tasks(store: RunStore, assignment: Assignment, share: Share) -> list[Task]:
    """Surrogate by surrogate, so that each is loaded once."""
    manifest, sets = assignment.manifest, assignment.sets()
    sizes = manifest.data.shard_sizes()
    return [
        Task(images.key, shard, sizes[shard] * (images.gradient_passes + images.queries))
        for surrogate in (*assignment.surrogates, *assignment.queried)
        for images in sets
        if images.surrogate == surrogate
        for shard in store.missing_shards(manifest, images.key)
        if shard in share
    ]


def scoring_tasks(store: RunStore, assignment: Assignment, share: Share) -> list[Task]:
    """Target by target, for the stored images of every set that lists it."""
    manifest, tasks = assignment.manifest, []
    sizes = manifest.data.shard_sizes()
    for target in assignment.targets:
        sets = [images for images in manifest.sets if target in images.targets]
        sources = {manifest.clean_key_of(images): (images.key, True) for images in sets}
        sources |= {images.key: (images.key, False) for images in sets}
        for key, (set_key, clean) in sources.items():
            scored = set(store.scored_shards(manifest.targets[target].scores_key, key))
            tasks += [
                Task(set_key, shard, sizes[shard], target, clean)
                for shard in store.stored_shards(key)
                if shard in share and shard not in scored
            ]
    return tasks


def total_work(tasks: Iterable[Task]) -> int:
    return sum(task.work for task in tasks)
