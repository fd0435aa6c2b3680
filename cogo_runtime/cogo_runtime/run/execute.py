"""Carries out a run. Everything that can be checked is checked before the attack starts."""

import uuid
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import product
from pathlib import Path

from cogo_engine.devices import resolve_device
from cogo_engine.errors import CogoError
from cogo_runtime.data.batches import OWN_SIZE
from cogo_runtime.data.goals import Goals
from cogo_runtime.data.image_set import FoundImages, ImageSet
from cogo_runtime.run import plan, survey
from cogo_runtime.run.damage import discard_damaged, mark_sound
from cogo_runtime.run.data import find_images, usual_size
from cogo_runtime.run.environment import describe_environment
from cogo_runtime.run.imports import add_imports, read_import
from cogo_runtime.run.index import Start, start_run
from cogo_runtime.run.loaded import Loaded
from cogo_runtime.run.locks import RunLock
from cogo_runtime.run.manifest import AdversarialSet, Manifest
from cogo_runtime.run.options import MAX_ATTACKED_PIXELS, WHOLE, Execution, RunOptions
from cogo_runtime.run.participants import Model, PythonModel, identify, probe_behaviour
from cogo_runtime.run.prediction_files import split_prediction_files
from cogo_runtime.run.preflight import SAMPLE_IMAGES
from cogo_runtime.run.ray_pool import check_workers
from cogo_runtime.run.request import Request, read_request, settle_options
from cogo_runtime.run.space import bytes_to_come, check_room
from cogo_runtime.run.store import RunStore
from cogo_runtime.run.survey import SurveyedSurrogate, SurveyedTarget
from cogo_runtime.run.tasks import Assignment
from cogo_runtime.run.weights import require_lineup
from cogo_runtime.run.work import Work


def execute_run(
    options: RunOptions, surrogate_models: object, target_models: object, show_progress: bool
) -> None:
    execute_request(options, read_request(options, surrogate_models, target_models), show_progress)


def execute_request(
    options: RunOptions,
    request: Request,
    show_progress: bool,
    revise: Callable[[RunOptions, Loaded, FoundImages], Request] | None = None,
) -> Work:
    """Returns what was done. `revise` may look at the models, and choose other attacks."""
    store, share = RunStore(options.out), options.shard
    store.check_usable()
    if options.uses_ray:
        check_workers(options)
    if share != WHOLE and any(isinstance(each, PythonModel) for each in request.targets):
        raise CogoError(
            "A target that is a Python object is scored afresh by each call, so jobs cannot share "
            "it. Remove `shard`, or pass a checkpoint or an ONNX file."
        )
    device = resolve_device(options.device)
    found = find_images(options, store, show_progress)
    own_pixels = found.mean_pixels(MAX_ATTACKED_PIXELS) if options.resolution == OWN_SIZE else 0
    options = settle_options(options, request, found)
    require_lineup(request)

    loaded = Loaded(options, usual_size(found, request.surrogates))
    request = revise(options, loaded, found) if revise else request
    surrogates = []
    for surveyed in survey.survey_surrogates(loaded, request.surrogates, request, options):
        model = surveyed.model
        surveyed.record.behaviour = probe_behaviour(model, loaded.surrogate(model))
        surrogates.append(surveyed)
    first_target = partial(loaded.target, request.targets[0])
    data, goals = survey.label_images(found, surrogates, first_target, options)
    if request.is_gate and data.labels is None:
        raise CogoError(
            f"{data.source.origin}: a gate needs labels, or a model that is always wrong in the "
            "same way would pass. Add labels.csv, or for class folders --class-names."
        )
    begin = partial(start_run, store, data, goals, options, device.type)
    targets = _try_models(loaded, request, surrogates, data, goals, _on_same_images(store, begin()))

    lock = RunLock(store, share)
    with lock.working():
        with lock.planning():
            start = begin()  # again, as another job may have planned in the meantime
            discard_damaged(store, start.manifest, start.images.names, share)
            assignment = _plan(store, start.manifest, request, surrogates, targets, options)
            needed = bytes_to_come(store, start.manifest, assignment.sets(), own_pixels)
            check_room(store.root, needed, "the run")
            start.write(store)
            work = Work(store, assignment, loaded, share, start.images, show_progress)
            if share != WHOLE:  # the first job to get here reads for all of them
                with work.read_clean() as reader:
                    reader.wait_for_all(show_progress)
        used = work.finish()
        with lock.planning():
            manifest = store.read_manifest()
            used.record(manifest)
            store.write_manifest(manifest)
        mark_sound(store, share)
    return work


def _on_same_images(store: RunStore, start: Start) -> Manifest | None:
    """The stored manifest, if this command adds no images to it."""
    stored = store.read_manifest() if start.manifest.sets else None
    return stored if stored and stored.data.images_hash == start.manifest.data.images_hash else None


def _try_models(
    loaded: Loaded,
    request: Request,
    surrogates: list[SurveyedSurrogate],
    data: ImageSet,
    goals: Goals | None,
    passed: Manifest | None,
) -> list[SurveyedTarget]:
    samples = None if data.labels is None else cache(partial(survey.sample_data, data))
    stop = loaded.execution.preflight
    known = {each.fingerprint: each for each in passed.surrogates.values()} if passed else {}
    for surrogate in reversed(surrogates):  # the last is still loaded, and the first is used next
        earlier = known.get(surrogate.record.fingerprint)
        if earlier and earlier.clean_sample:
            surrogate.record.clean_sample = earlier.clean_sample
        elif samples and surrogate.reads_labels:
            sample = samples(surrogate.record.size, SAMPLE_IMAGES)
            survey.try_surrogate(loaded, surrogate, sample, stop)
    records = [(each.name, each.record) for each in surrogates]
    labelled = data.labels is not None or goals is not None
    passed = None if request.is_gate else passed  # an earlier command may have skipped the checks
    return [
        survey.survey_target(loaded, model, records, labelled, samples if stop else None, passed)
        for model in request.targets
    ]


def _plan(
    store: RunStore,
    manifest: Manifest,
    request: Request,
    surrogates: list[SurveyedSurrogate],
    targets: list[SurveyedTarget],
    options: RunOptions,
) -> Assignment:
    names = [_add_surrogate(store, manifest, request, *each) for each in enumerate(surrogates)]
    added = [
        (plan.add_set(store, manifest, name, preset, levels), preset)
        for place, name in enumerate(names)
        for preset, levels in product(request.attacks_on(place), request.budgets)
    ]
    if request.is_gate:
        targets = [replace(t, name=_build_name(t.name, t.fingerprint)) for t in targets]
    target_names = _add_cells(manifest, [images for images, _ in added], targets, options)
    queried = {}
    for target in dict.fromkeys(target_names) if request.query_attacks() else ():
        name = plan.add_queried(manifest, target, surrogates[0].record)
        queried[name] = target
        for preset, levels in product(request.query_attacks(), request.budgets):
            added.append((plan.add_set(store, manifest, name, preset, levels), preset))
            _list_targets([added[-1][0]], [target])
    if request.lineup:
        plan.add_preset(manifest, request.lineup, request.budgets, names, target_names)
    return Assignment(
        manifest,
        {name: each.model for name, each in zip(names, surrogates, strict=True)},
        {images.key: preset.build() for images, preset in added},
        _models_by_name(target_names, targets),
        queried,
    )


def _add_surrogate(
    store: RunStore, manifest: Manifest, request: Request, place: int, surrogate: SurveyedSurrogate
) -> str:
    name, record = surrogate.name, surrogate.record
    if request.is_gate:
        work = set(product((each.name for each in request.attacks_on(place)), request.budgets))
        if twin := plan.finished_twin(store, manifest, record, work):
            return twin
        if (
            name in manifest.surrogates
            and manifest.surrogates[name].fingerprint != record.fingerprint
        ):
            name = _build_name(name, record.fingerprint)
    return plan.add_surrogate(manifest, name, record)


def _build_name(name: str, fingerprint: str | None) -> str:
    """Each build of a release usually has the same file name."""
    return f"{name} [{(fingerprint or uuid.uuid4().hex)[:8]}]"


def execute_scoring(
    root: Path, target_models: object, execution: Execution, show_progress: bool
) -> None:
    """Scores a run's stored images on more targets, and imports files of predictions."""
    store = RunStore(root)
    store.finished_sets(store.read_manifest())  # fails before any model is loaded
    files, models = split_prediction_files(target_models)
    only_imports = bool(files) and not models
    if only_imports and execution.model_dump(exclude_defaults=True):
        raise CogoError(
            f"{files[0].model} holds finished predictions, which --device, --backend and the "
            "other options for running a model cannot change. Remove them."
        )
    if execution.uses_ray:
        check_workers(execution)
    specs = [] if only_imports else identify(models, "target")
    with RunLock(store, WHOLE).working():
        manifest, loaded = store.read_manifest(), Loaded(execution)
        imported = [read_import(store, manifest, file) for file in files]
        tried = execution.preflight and manifest.data.label_file is not None
        samples = cache(partial(survey.sample_run, store, manifest)) if tried else None
        finished = {images.surrogate for images in store.finished_sets(manifest)}
        # One with finished images comes first, as its clean images give the sample.
        records = sorted(manifest.surrogates.items(), key=lambda each: each[0] not in finished)
        targets = [
            survey.survey_target(
                loaded, spec, records, manifest.data.has_classes, samples, manifest
            )
            for spec in specs
        ]
        names = _add_cells(manifest, manifest.sets, targets, execution) if targets else []
        _list_targets(manifest.sets, add_imports(store, manifest, imported, names))
        assignment = Assignment(manifest, {}, {}, _models_by_name(names, targets))
        Work(store, assignment, loaded, WHOLE, None, show_progress).finish().record(manifest)
        # Last, so that a target that fails or is interrupted leaves the report as it was.
        store.write_manifest(manifest)


def _models_by_name(names: list[str], targets: list[SurveyedTarget]) -> dict[str, Model]:
    """The last comes first, since it is still loaded."""
    return {name: each.model for name, each in reversed(list(zip(names, targets, strict=True)))}


def _add_cells(
    manifest: Manifest,
    sets: list[AdversarialSet],
    targets: Sequence[SurveyedTarget],
    execution: Execution,
) -> list[str]:
    """Returns the name that the run knows each target under."""
    names = [plan.add_target(manifest, target, execution.batch_size) for target in targets]
    _list_targets(sets, names)
    manifest.add_environment(describe_environment(resolve_device(execution.device)))
    return names


def _list_targets(sets: list[AdversarialSet], names: list[str]) -> None:
    for images in sets:
        images.targets = list(dict.fromkeys([*images.targets, *names]))
