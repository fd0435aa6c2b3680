"""Adds work to a run's manifest, and refuses what would mix with its earlier results."""

import logging

from cogo_engine.errors import CogoError
from cogo_engine.hashing import hash_values
from cogo_engine.target import Target, scores_key
from cogo_runtime.attacks.presets import Preset
from cogo_runtime.data.folder import ImageFolder
from cogo_runtime.run.manifest import (
    AdversarialSet,
    DataRecord,
    Manifest,
    SurrogateRecord,
    TargetRecord,
)
from cogo_runtime.run.store import RunStore
from cogo_runtime.surrogate.model import Surrogate
from cogo_runtime.surrogate.precision import PRECISIONS

log = logging.getLogger("cogo")

# A shard is what a killed run can lose: minutes on a CPU, yet a full batch on a GPU.
_SHARD_IMAGES = {"cpu": 20, "cuda": 200}
_SCORING_BATCH = {"cpu": 4, "cuda": 64}


def start_manifest(store: RunStore, folder: ImageFolder, seed: int, device: str) -> Manifest:
    """The run's manifest if it has one, or else a new one."""
    data = DataRecord(
        folder=str(folder.root),
        label_file=str(folder.label_file) if folder.label_file else None,
        images=len(folder.names),
        images_hash=hash_values(folder.names, folder.hashes, folder.labels),
        shard_images=_SHARD_IMAGES[device],
    )
    if not store.has_manifest() or not (manifest := store.read_manifest()).sets:
        return Manifest(seed=seed, data=data)
    if manifest.data.images_hash != data.images_hash:
        raise CogoError(
            f"{store.root} holds a run on other images or labels ({manifest.data.images} images "
            f"from {manifest.data.folder}). Choose another --out."
        )
    if manifest.seed != seed:
        raise CogoError(
            f"{store.root} holds a run with seed {manifest.seed}. Use that, or another --out."
        )
    return manifest


def add_surrogate(manifest: Manifest, surrogate: Surrogate, batch_size: int) -> None:
    record = SurrogateRecord(
        fingerprint=surrogate.fingerprint,
        weights_hash=surrogate.weights_hash,
        size=surrogate.size,
        classes=surrogate.classes,
        mean=surrogate.preprocessing.mean,
        std=surrogate.preprocessing.std,
        device=surrogate.device.type,
        precision=next(name for name, dtype in PRECISIONS.items() if dtype == surrogate.dtype),
        batch_size=batch_size,
    )
    earlier = manifest.surrogates.setdefault(surrogate.name, record)
    if (earlier.device, earlier.precision) != (record.device, record.precision):
        raise CogoError(
            f"This run's images were made with --device {earlier.device} --precision "
            f"{earlier.precision}. Use those, or choose another --out."
        )
    if earlier.fingerprint != record.fingerprint:
        raise _changed("surrogate", surrogate.name)


def add_target(manifest: Manifest, target: Target, batch_size: int | None) -> None:
    description = target.describe()
    record = TargetRecord(
        fingerprint=target.fingerprint,
        scores_key=scores_key(target)[:16],
        batch_size=batch_size or _SCORING_BATCH[description["device"]],
        **description,
    )
    earlier = manifest.targets.get(target.name, record)
    if (earlier.fingerprint, earlier.weights_hash) != (record.fingerprint, record.weights_hash):
        raise _changed("target", target.name)
    if (earlier.backend, earlier.device) != (record.backend, record.device):
        log.warning(
            "%s was scored by %s on %s; the report will now show its scores by %s on %s",
            *(target.name, earlier.backend, earlier.device, record.backend, record.device),
        )
    manifest.targets[target.name] = record


def add_set(manifest: Manifest, surrogate: str, preset: Preset, levels: int) -> AdversarialSet:
    record = manifest.surrogates[surrogate]
    parameters = preset.model_dump()
    key = hash_values(
        manifest.clean_key(record.size),
        manifest.seed,
        (surrogate, record.fingerprint, record.device, record.precision),
        (preset.method, parameters, levels),
    )[:16]
    for images in manifest.sets:
        if images.key == key:
            return images
    manifest.sets.append(
        AdversarialSet(
            key=key,
            surrogate=surrogate,
            attack=preset.name,
            parameters=parameters,
            levels=levels,
            gradient_passes=preset.build().gradient_passes if levels else 0,
        )
    )
    return manifest.sets[-1]


def _changed(role: str, name: str) -> CogoError:
    return CogoError(
        f"The {role} '{name}' has other weights or preprocessing than when this run used it. "
        "Give the new one its own name (`name` in a .toml), or choose another --out."
    )
