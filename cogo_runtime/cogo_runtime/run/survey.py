"""Opens each of a run's models in turn, checks it, and keeps only what the plan needs of it."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch

from cogo_engine.errors import CogoError
from cogo_runtime.attacks.presets import Preset
from cogo_runtime.data.image_set import ImageSet
from cogo_runtime.data.sampling import spread
from cogo_runtime.run import plan, preflight
from cogo_runtime.run.checks import check_target
from cogo_runtime.run.loaded import Loaded
from cogo_runtime.run.manifest import Manifest, SurrogateRecord
from cogo_runtime.run.participants import EnsembleSpec, Model
from cogo_runtime.run.preflight import Sample
from cogo_runtime.run.store import RunStore
from cogo_runtime.surrogate.exported import AnySurrogate
from cogo_runtime.surrogate.sites import Site

Samples = Callable[[tuple[int, int], int], Sample]
"""Labelled clean images of a size, up to a number."""


@dataclass(frozen=True)
class SurveyedSurrogate:
    model: Model | EnsembleSpec
    name: str
    classes: int
    record: SurrogateRecord
    sites: list[Site]
    names: list[str] | None

    def class_names(self) -> list[str] | None:
        return self.names


@dataclass(frozen=True)
class SurveyedTarget:
    model: Model
    name: str
    fingerprint: str | None
    description: dict[str, Any]

    def describe(self) -> dict[str, Any]:
        return self.description


def survey_surrogate(
    model: Model | EnsembleSpec, surrogate: AnySurrogate, attacks: list[Preset], batch: int | None
) -> SurveyedSurrogate:
    for attack in attacks:
        attack.check_runs_on(surrogate)
    record = plan.surrogate_record(surrogate, batch or surrogate.fitting_batch_size())
    return SurveyedSurrogate(
        model, surrogate.name, surrogate.classes, record, surrogate.sites, surrogate.class_names()
    )


def check_together(
    surrogates: Sequence[SurveyedSurrogate], attacks: list[Preset], targeted: bool
) -> None:
    for attack in attacks:
        attack.check_matters([site for surrogate in surrogates for site in surrogate.sites])
    first = surrogates[0]
    for surrogate in surrogates:
        if targeted and surrogate.classes != first.classes:
            raise CogoError(
                f"{first.name} has {first.classes} classes and {surrogate.name} has "
                f"{surrogate.classes}, so they cannot share goals. Run them separately."
            )


def try_surrogate(loaded: Loaded, surveyed: SurveyedSurrogate, sample: Sample, stop: bool) -> None:
    """Records its clean accuracy, and with `stop` refuses one that is near chance."""
    record, name = surveyed.record, surveyed.name
    predict = loaded.surrogate(surveyed.model).predict
    answers = preflight.in_batches(predict, sample.pixels, record.batch_size, name).numpy()
    record.clean_sample = int((answers == sample.labels).sum()), len(answers)
    if stop:
        preflight.check_surrogate_answers(
            name, surveyed.model, answers, sample.labels, surveyed.classes
        )


def survey_target(
    loaded: Loaded,
    model: Model,
    surrogates: Iterable[tuple[str, SurrogateRecord]],
    labelled: bool,
    samples: Samples | None,
    passed: Manifest | None,
) -> SurveyedTarget:
    """`passed` is a run on the same images, whose targets need no second preflight."""
    target, sizes = loaded.target(model), []
    for name, record in surrogates:
        check_target(target, name, record.classes, record.size, labelled)
        sizes.append(record.size)
    known = passed.targets.values() if passed else ()
    is_known = target.fingerprint and any(t.fingerprint == target.fingerprint for t in known)
    if samples and not is_known:
        batch = plan.scoring_batch_size(target, loaded.execution.batch_size)
        preflight.check_target_answers(target, model, partial(samples, sizes[0]), batch)
    return SurveyedTarget(model, target.name, target.fingerprint, target.describe())


def sample_data(images: ImageSet, size: tuple[int, int], count: int) -> Sample:
    """Evenly spread, since neighbours are often of one class."""
    chosen = images.take(spread(range(len(images.names)), count))
    pixels = torch.from_numpy(chosen.load(slice(None), size))
    return Sample(pixels, torch.tensor(chosen.labels).numpy())


def sample_run(store: RunStore, manifest: Manifest, size: tuple[int, int], count: int) -> Sample:
    labels, parts = store.read_index(manifest)[1], manifest.data.shards()
    assert labels is not None
    key = manifest.clean_key(size)
    shards = spread(store.stored_shards(key), max(4, count // 16))
    places = [(s, n) for s in shards for n in range(parts[s].stop - parts[s].start)]
    chosen = spread(places, count)
    pixels = {shard: torch.from_numpy(store.read_sized(key, shard, size)) for shard in shards}
    images = torch.stack([pixels[shard][index] for shard, index in chosen])
    return Sample(images, labels[[parts[shard].start + index for shard, index in chosen]])
