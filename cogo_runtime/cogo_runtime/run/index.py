"""Matches the images that a command names with those that its run already has."""

import logging
from dataclasses import dataclass

from cogo_engine.errors import CogoError
from cogo_engine.hashing import hash_values
from cogo_runtime.data.goals import Goals
from cogo_runtime.data.image_set import ImageSet
from cogo_runtime.run.manifest import DataRecord, Manifest
from cogo_runtime.run.options import RunOptions
from cogo_runtime.run.store import DamagedError, IndexRow, RunStore

log = logging.getLogger("cogo")

# A shard is what a killed run can lose: minutes on a CPU, yet a full batch on a GPU.
_SHARD_IMAGES = {"cpu": 20, "cuda": 200}
# A large run gets larger shards, or its report would wait on opening files.
_USUAL_SHARDS = 500


@dataclass(frozen=True)
class Start:
    """The run's manifest, with the images in the run's order."""

    manifest: Manifest
    images: ImageSet
    goals: list[int] | None

    def write(self, store: RunStore) -> None:
        if not store.has_manifest():  # first, since it marks the folder as a run
            store.write_manifest(Manifest(seed=self.manifest.seed, data=self.manifest.data))
        images = self.images
        store.write_index(self.manifest, images.names, images.hashes, images.labels, self.goals)
        store.write_manifest(self.manifest)


def start_run(
    store: RunStore, images: ImageSet, goals: Goals | None, options: RunOptions, device: str
) -> Start:
    """Images that the run has worked on keep their places, and new ones follow in new shards."""
    classes = goals.classes if goals else None
    shard_images = max(_SHARD_IMAGES[device], len(images.names) // _USUAL_SHARDS)
    data = DataRecord(
        folder=images.source.origin,
        label_file=images.label_origin,
        label_base=options.label_base,
        skip=options.skip,
        limit=options.limit,
        unreadable=images.unreadable,
        shard_images=min(shard_images, _SHARD_IMAGES["cuda"]),
        goals=goals.source if goals else None,
        **_identity(images, classes),
    )
    manifest = store.read_manifest() if store.has_manifest() else None
    if manifest is None or not (begun := store.images_begun(manifest)):
        return Start(Manifest(seed=options.seed, data=data), images, classes)
    earlier = manifest.data
    if manifest.seed != options.seed:
        raise CogoError(
            f"{store.root} holds a run with seed {manifest.seed}. Use that, or another --out."
        )
    if (earlier.images_hash, earlier.goals_hash) != (data.images_hash, data.goals_hash):
        order = _order(store, manifest, begun, _rows(images, classes))
        images, classes = images.take(order), classes and [classes[n] for n in order]
        data = data.model_copy(update=_identity(images, classes))
    if earlier.images_hash == data.images_hash:
        earlier.unreadable = data.unreadable
        return Start(manifest, images, classes)

    log.info("The run keeps its first %d images, and now has %d", begun, data.images)
    ends = [end for end in (*earlier.earlier_ends, begun) if end <= begun and end < data.images]
    kept = {"first_hash": earlier.key, "shard_images": earlier.shard_images}
    manifest.data = data.model_copy(update=kept | {"earlier_ends": sorted(set(ends))})
    return Start(manifest, images, classes)


def _identity(images: ImageSet, goals: list[int] | None) -> dict[str, object]:
    return {
        "images": len(images.names),
        "images_hash": hash_values(images.names, images.hashes, images.labels),
        "goals_hash": goals and hash_values(goals),
    }


def _rows(images: ImageSet, goals: list[int] | None) -> list[IndexRow]:
    none = [None] * len(images.names)
    return list(map(IndexRow, images.names, images.hashes, images.labels or none, goals or none))


def _order(store: RunStore, manifest: Manifest, begun: int, rows: list[IndexRow]) -> list[int]:
    """The place in `rows` of each image of the run, and then of each new one."""
    try:
        stored = store.read_rows(manifest)
    except DamagedError as error:
        raise CogoError(
            f"{error.path} is missing or damaged, so nothing shows whether this run holds other "
            "images. Restore it, or choose another --out."
        ) from error
    places = {row.name: place for place, row in enumerate(rows)}
    for old in stored[:begun]:
        new = rows[places[old.name]] if old.name in places else None
        if new != old:
            raise CogoError(f"{store.root} holds {_difference(manifest.data, old, new)}.")
    known = [places.pop(row.name) for row in stored if row.name in places]
    return [*known, *places.values()]


def _difference(data: DataRecord, old: IndexRow, new: IndexRow | None) -> str:
    other = "Choose another --out"
    run = f"a run on other images or labels ({data.images} images from {data.folder})"
    if new is None:
        return f"{run}: '{old.name}' is not among these. A run can only gain images. {other}"
    if new.sha256 != old.sha256:
        return f"{run}: '{old.name}' has changed. {other}"
    if old.label is None and new.label is not None:
        return f"a run on these images without their labels. Add --no-labels, or {other.lower()}"
    if new.label != old.label:
        return f"{run}: '{old.name}' had the label {old.label}. {other}"
    held = f"a targeted run whose goals are {data.goals}" if data.goals else "an untargeted run"
    return f"{held}, and these options give other goals. {other}"
