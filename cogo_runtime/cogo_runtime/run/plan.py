"""Adds work to a run's manifest, and refuses what would mix with its earlier results."""

import json
import logging
import math
from collections.abc import Container, Iterator
from typing import Any

import torch

from cogo_engine.devices import describe_hardware
from cogo_engine.errors import CogoError
from cogo_engine.hashing import hash_values
from cogo_engine.target import Described, scores_key
from cogo_runtime.attacks.presets import Preset, parse_attack
from cogo_runtime.data.batches import describe_size
from cogo_runtime.data.goals import Goals, choose_goals
from cogo_runtime.data.image_set import ImageSet
from cogo_runtime.paper.lineup import Lineup
from cogo_runtime.run.manifest import (
    AdversarialSet,
    Manifest,
    PresetRecord,
    SurrogateRecord,
    TargetRecord,
)
from cogo_runtime.run.options import RunOptions
from cogo_runtime.run.store import RunStore
from cogo_runtime.surrogate.exported import AnySurrogate
from cogo_runtime.surrogate.precision import PRECISIONS

log = logging.getLogger("cogo")

SCORING_BATCH = {"cpu": 4, "cuda": 64}
# Above what fp32 rounding on another machine does to a gradient.
_BEHAVIOUR_TOLERANCE = 0.01


def goals_of(options: RunOptions, images: ImageSet, classes: int) -> Goals | None:
    if not options.is_targeted:
        return None
    return choose_goals(images, classes, options.seed, options.target_class)


def precision_of(surrogate: AnySurrogate) -> str:
    return next(name for name, dtype in PRECISIONS.items() if dtype == surrogate.dtype)


def surrogate_record(surrogate: AnySurrogate, batch_size: int) -> SurrogateRecord:
    return SurrogateRecord(
        fingerprint=surrogate.fingerprint,
        weights_hash=surrogate.weights_hash,
        member_hashes=surrogate.member_hashes,
        size=surrogate.size,
        classes=surrogate.classes,
        mean=surrogate.preprocessing.mean,
        std=surrogate.preprocessing.std,
        device=surrogate.device.type,
        precision=precision_of(surrogate),
        backend=surrogate.backend,
        batch_size=batch_size,
        behaviour=None,
    )


def add_surrogate(manifest: Manifest, given_name: str, record: SurrogateRecord) -> str:
    """Returns its name in the run: the earlier one, if only its path is spelt differently."""
    twins = (name for name, other in manifest.surrogates.items() if _is_same(other, record))
    name = _name_in_run(given_name, manifest.surrogates, twins)
    earlier = manifest.surrogates.get(name, record)
    if (earlier.device, earlier.precision) != (record.device, record.precision):
        raise CogoError(
            f"This run's images were made with --device {earlier.device} --precision "
            f"{earlier.precision}. Use those, or choose another --out."
        )
    if not _is_same(earlier, record):
        raise _changed("surrogate", name)
    if earlier.size != record.size:
        raise CogoError(
            f"This run attacks the images of {name} at {describe_size(earlier.size)}. Use that "
            "--resolution, or choose another --out."
        )
    if earlier.backend != record.backend:
        raise CogoError(
            f"This run's images were made with --backend {earlier.backend}. Use that, or choose "
            "another --out."
        )
    manifest.surrogates[name] = record
    return name


def finished_twin(
    store: RunStore, manifest: Manifest, record: SurrogateRecord, work: set[tuple[str, int]]
) -> str | None:
    """The run's name for this surrogate, if it has every image of these attacks and budgets."""
    for name, other in manifest.surrogates.items():
        sets = (images for images in manifest.sets if images.surrogate == name)
        done = {(s.attack, s.levels) for s in sets if not store.missing_shards(manifest, s.key)}
        if _is_same(other, record) and other.size == record.size and work <= done:
            return name
    return None


def queried_name(target: str) -> str:
    return f"{target} (queried)"


def add_queried(manifest: Manifest, target: str, beside: SurrogateRecord) -> str:
    """Images found by querying a target have it as their surrogate, at another's size."""
    queried, name = manifest.targets[target], queried_name(target)
    record = beside.model_copy(
        update={
            # A search stops on the very boundary, which another back end draws elsewhere.
            "fingerprint": hash_values(queried.scores_key, beside.size),
            "weights_hash": queried.weights_hash or queried.scores_key,
            "member_hashes": list(filter(None, [queried.unordered_hash])),
            "precision": queried.precision or "its own precision",
            **queried.model_dump(include={"device", "backend", "batch_size"}),
            **{"mean": (), "std": (), "behaviour": None, "clean_sample": None},
        }
    )
    earlier = manifest.surrogates.get(name, record)
    if earlier.size != record.size:
        raise CogoError(
            f"This run queried {target} with images at {describe_size(earlier.size)}. Use that "
            "--resolution, or choose another --out."
        )
    if earlier.fingerprint != record.fingerprint:
        manifest.sets = [images for images in manifest.sets if images.surrogate != name]
    manifest.surrogates[name] = record
    return name


def _is_same(first: SurrogateRecord, second: SurrogateRecord) -> bool:
    if first.behaviour is None or second.behaviour is None:
        return (first.fingerprint, first.behaviour) == (second.fingerprint, second.behaviour)
    difference = math.dist(first.behaviour, second.behaviour)
    alike = difference <= _BEHAVIOUR_TOLERANCE * math.hypot(*first.behaviour)
    return alike and first.fingerprint == second.fingerprint


def _name_in_run(name: str, taken: Container[str], twins: Iterator[str]) -> str:
    """One model under two names would be attacked twice, or counted twice in a mean."""
    twin = None if name in taken else next(twins, None)
    if twin:
        log.warning("%s is the same model as %s, and is reported under that name", name, twin)
    return twin or name


def scoring_batch_size(target: Described, asked: int | None) -> int:
    return asked or SCORING_BATCH[target.describe()["device"]]


def add_target(manifest: Manifest, target: Described, batch_size: int | None) -> str:
    """Returns its name in the run."""
    description = target.describe()
    record = TargetRecord(
        fingerprint=target.fingerprint,
        scores_key=scores_key(target)[:16],
        hardware=_hardware(description),
        batch_size=scoring_batch_size(target, batch_size),
        **description,
    )
    twins = (name for name, t in manifest.targets.items() if t.scores_key == record.scores_key)
    name = _name_in_run(target.name, manifest.targets, twins)
    check_unchanged(manifest, name, target)
    if manifest.targets.get(name, record).scores_key != record.scores_key:
        log.warning(
            "%s is scored again (%s, %s), which replaces its cells; another name would keep both",
            *(name, record.backend, record.device),
        )
    else:
        record.hardware = manifest.targets.get(name, record).hardware
    manifest.targets[name] = record
    return name


def _hardware(description: dict[str, Any]) -> str | None:
    """None for predictions that were made elsewhere."""
    is_here = description["backend"] not in ("imported", "cogo-replay")
    return describe_hardware(torch.device(description["device"])) if is_here else None


def check_unchanged(manifest: Manifest, name: str, target: Described) -> None:
    identity = target.fingerprint, target.describe()["weights_hash"]
    earlier = manifest.targets.get(name)
    if earlier and (earlier.fingerprint, earlier.weights_hash) != identity:
        raise _changed("target", name)


def add_set(
    store: RunStore, manifest: Manifest, surrogate: str, preset: Preset, levels: int
) -> AdversarialSet:
    # Through JSON, to compare with what run.json gives back.
    parameters = json.loads(json.dumps(preset.parameters()))
    identity = surrogate, preset.name, levels
    namesakes = [s for s in manifest.sets if (s.surrogate, s.attack, s.levels) == identity]
    for images in namesakes:
        if not _disagreements(images, parameters):
            return images
    for images in namesakes:
        if len(store.missing_shards(manifest, images.key)) < len(manifest.data.shards()):
            raise CogoError(
                f"{store.root} holds images from another attack called '{preset.name}': "
                f"{', '.join(_disagreements(images, parameters))}. Give the new attack its own "
                "name, or choose another --out."
            )
        manifest.sets.remove(images)  # it never made an image, as when a user's part crashed

    record = manifest.surrogates[surrogate]
    key = hash_values(
        manifest.clean_key(record.size),
        manifest.seed,
        (surrogate, record.fingerprint, record.device, record.precision),
        (preset.name, parameters, levels),
        manifest.data.goals_hash,
    )[:16]
    manifest.sets.append(
        AdversarialSet(
            key=key,
            surrogate=surrogate,
            attack=preset.name,
            parameters=parameters,
            levels=levels,
            gradient_passes=preset.build().gradient_passes if levels else 0,
            queries=preset.build().queries if levels else 0,
        )
    )
    return manifest.sets[-1]


def _disagreements(images: AdversarialSet, parameters: dict[str, object]) -> list[str]:
    """A parameter that the set did not store was added by a later release, and does not count."""
    # The exception is `code`: a set without it was made by our parts alone.
    stored = ({"code": "built in"} if "code" in parameters else {}) | images.parameters
    return [
        f"{key} was {value} and is now {parameters.get(key, 'gone')}"
        for key, value in stored.items()
        if key not in parameters or parameters[key] != value
    ]


def add_preset(
    manifest: Manifest,
    lineup: Lineup,
    budgets: list[int],
    surrogates: list[str],
    targets: list[str],
) -> None:
    """Takes the run's names for the lineup's models, in its order; a user's own targets follow."""
    experiment = lineup.experiment
    names = dict(zip(lineup.targets, targets, strict=False))
    record = PresetRecord(
        name=experiment.name,
        surrogates=dict(zip(lineup.surrogates, surrogates, strict=True)),
        targets=names,
        attacks={row: parse_attack(text).name for row, text in experiment.attacks().items()},
        levels=budgets,
        replaced={name: names[name] for name in lineup.replaced},
        skipped=lineup.skipped,
    )
    for earlier in [each for each in manifest.presets if each.name == record.name]:
        manifest.presets.remove(earlier)
        if (earlier.surrogates, earlier.targets) == (record.surrogates, record.targets):
            record.levels = list(dict.fromkeys([*earlier.levels, *budgets]))
    manifest.presets.append(record)


def _changed(role: str, name: str) -> CogoError:
    return CogoError(
        f"The {role} '{name}' has other weights, code or preprocessing than the one that "
        "this run knows by that name. "
        "Give the new one its own name (`name` in a .toml), or choose another --out."
    )
