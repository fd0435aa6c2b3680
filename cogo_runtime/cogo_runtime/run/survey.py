"""Opens each of a run's models in turn, checks it, and keeps only what the plan needs of it."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch

from cogo_engine.errors import CogoError
from cogo_engine.target import ModelTarget, Target
from cogo_runtime.attacks.acceleration import require_compilable
from cogo_runtime.data.batches import pack
from cogo_runtime.data.classes import ModelClasses
from cogo_runtime.data.goals import Goals
from cogo_runtime.data.image_set import FoundImages, ImageSet
from cogo_runtime.data.sampling import spread
from cogo_runtime.run import plan, preflight
from cogo_runtime.run.checks import check_target
from cogo_runtime.run.loaded import Loaded
from cogo_runtime.run.manifest import Manifest, SurrogateRecord
from cogo_runtime.run.options import RunOptions
from cogo_runtime.run.participants import EnsembleSpec, Model
from cogo_runtime.run.preflight import Sample
from cogo_runtime.run.request import Request
from cogo_runtime.run.store import RunStore
from cogo_runtime.surrogate.sites import Site

Samples = Callable[[tuple[int, int], int], Sample]
"""Labelled clean images of a size, up to a number."""


@dataclass(frozen=True)
class SurveyedSurrogate:
    model: Model | EnsembleSpec
    name: str
    classes: int
    record: SurrogateRecord
    names: list[str] | None
    reads_labels: bool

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


def survey_surrogates(
    loaded: Loaded, models: Sequence[Model | EnsembleSpec], request: Request, options: RunOptions
) -> Iterator[SurveyedSurrogate]:
    """`models` are the request's, or stand-ins. Each is still loaded when it is yielded."""
    sites: dict[str, list[Site]] = defaultdict(list)
    for place, model in enumerate(models):
        surrogate = loaded.surrogate(model)
        batch_size = loaded.execution.batch_size or surrogate.fitting_batch_size()
        for attack in request.attacks_on(place):
            attack.check_runs_on(surrogate)
            if options.compile:
                require_compilable(attack.build(), surrogate, batch_size)
            sites[attack.name] += surrogate.sites
        record, names = plan.surrogate_record(surrogate, batch_size), surrogate.class_names()
        record.size = options.resolution or record.size
        reads_labels = not (request.ignores_classes(place) or surrogate.headless)
        yield SurveyedSurrogate(
            model, surrogate.name, surrogate.classes, record, names, reads_labels
        )
        del surrogate
    for place in range(len(models)):
        for attack in request.attacks_on(place):
            attack.check_matters(sites[attack.name])


def classes_of(target: Target, size: tuple[int, int]) -> ModelClasses:
    classes = check_target(target, "", 0, size, labelled=False)
    names = target.class_names if isinstance(target, ModelTarget) else None
    return ModelClasses(target.name, classes, names)


def label_images(
    found: FoundImages,
    surrogates: list[SurveyedSurrogate],
    first_target: Callable[[], Target],
    options: RunOptions,
) -> tuple[ImageSet, Goals | None]:
    """Labels are in the surrogates' classes; or if no attack reads those, in the first target's."""
    owners: list[SurveyedSurrogate | ModelClasses] = [s for s in surrogates if s.reads_labels]
    if not owners:
        owners = [classes_of(first_target(), surrogates[0].record.size)]
    first = owners[0]
    for owner in owners:
        if options.is_targeted and owner.classes != first.classes:
            raise CogoError(
                f"{first.name} has {first.classes} classes and {owner.name} has "
                f"{owner.classes}, so they cannot share goals. Run them separately."
            )
    for surrogate in surrogates:
        if not surrogate.reads_labels:
            surrogate.record.classes = first.classes
    images = found.labelled_for(owners, options.takes_listed_goals)
    return images, plan.goals_of(options, images, first.classes)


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
    return Sample(chosen.load(slice(None), size), torch.tensor(chosen.labels).numpy())


def sample_run(store: RunStore, manifest: Manifest, size: tuple[int, int], count: int) -> Sample:
    labels, parts = store.read_index(manifest)[1], manifest.data.shards()
    assert labels is not None
    key = manifest.clean_key(size)
    shards = spread(store.stored_shards(key), max(4, count // 16))
    places = [(s, n) for s in shards for n in range(parts[s].stop - parts[s].start)]
    chosen = spread(places, count)
    pixels = {shard: store.read_sized(key, shard, size) for shard in shards}
    images = pack([pixels[shard][index] for shard, index in chosen])
    return Sample(images, labels[[parts[shard].start + index for shard, index in chosen]])
