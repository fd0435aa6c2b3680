"""Carries out a run. Everything that can be checked is checked before the attack starts."""

from itertools import product
from pathlib import Path

from cogo_engine.devices import resolve_device
from cogo_engine.errors import CogoError
from cogo_engine.target import Target
from cogo_runtime.run import plan
from cogo_runtime.run.checks import check_surrogates, check_target
from cogo_runtime.run.data import find_images, usual_size
from cogo_runtime.run.environment import describe_environment
from cogo_runtime.run.imports import add_imports, read_import
from cogo_runtime.run.manifest import AdversarialSet, Manifest
from cogo_runtime.run.options import Execution, RunOptions
from cogo_runtime.run.participants import identify, open_surrogate, open_targets, probe_behaviour
from cogo_runtime.run.prediction_files import split_prediction_files
from cogo_runtime.run.request import read_request
from cogo_runtime.run.shards import AttackJob, ShardWork
from cogo_runtime.run.store import RunStore
from cogo_runtime.run.weights import require_lineup


def execute_run(
    options: RunOptions, surrogate_models: object, target_models: object, show_progress: bool
) -> None:
    request = read_request(options, surrogate_models, target_models)
    device = resolve_device(options.device)
    store = RunStore(options.out)
    store.check_usable()
    found = find_images(options, store, show_progress)
    require_lineup(request)

    size = usual_size(found, request.surrogates)
    surrogates = [open_surrogate(each, options, usual_size=size) for each in request.surrogates]
    check_surrogates(surrogates, request.attacks, options.is_targeted)
    data = found.labelled_for(surrogates, options.takes_listed_goals)
    goals = plan.goals_of(options, data, surrogates[0].classes)
    targets = open_targets(request.targets, options)
    for surrogate, target in product(surrogates, targets):
        labelled = data.labels is not None or goals is not None
        check_target(target, surrogate.name, surrogate.classes, surrogate.size, labelled)

    with store.writing():
        manifest = plan.start_manifest(store, data, goals, options, device.type)
        # Marks the folder as a run, but binds it to nothing until the clean images are scored.
        store.write_manifest(manifest)
        store.write_index(
            manifest, data.names, data.hashes, data.labels, goals.classes if goals else None
        )
        work = ShardWork(store, manifest, show_progress)

        jobs: dict[str, AttackJob] = {}
        surrogate_names = []
        for spec, surrogate in zip(request.surrogates, surrogates, strict=True):
            batch_size = options.batch_size or surrogate.fitting_batch_size()
            behaviour = probe_behaviour(spec, surrogate)
            name = plan.add_surrogate(manifest, surrogate, batch_size, behaviour)
            surrogate_names.append(name)
            work.load(data, surrogate.size)
            for preset, levels in product(request.attacks, request.budgets):
                images = plan.add_set(store, manifest, name, preset, levels)
                jobs[images.key] = AttackJob(images, preset.build(), surrogate, batch_size)
        target_names = _add_cells(manifest, [j.images for j in jobs.values()], targets, options)
        named = dict(zip(target_names, targets, strict=True))
        if request.lineup:
            plan.add_preset(
                manifest, request.lineup, request.budgets, surrogate_names, target_names
            )
        work.score(named, adversarial=False)
        work.measure_clean_accuracy(list(jobs.values()), list(named))
        store.write_manifest(manifest)

        work.attack(list(jobs.values()))
        work.score(named, adversarial=True)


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
            f"{files[0].model} holds finished predictions, which --device, --backend and "
            "--batch-size cannot change. Remove them."
        )
    specs = [] if only_imports else identify(models, "target")
    with store.writing():
        manifest = store.read_manifest()
        imported = [read_import(store, manifest, file) for file in files]
        targets = open_targets(specs, execution)
        for target in targets:
            check_target_in_run(target, manifest)
        names = _add_cells(manifest, manifest.sets, targets, execution) if targets else []
        named = dict(zip(names, targets, strict=True))
        _list_targets(manifest.sets, add_imports(store, manifest, imported, names))
        work = ShardWork(store, manifest, show_progress)
        work.score(named, adversarial=False)
        work.score(named, adversarial=True)
        # Last, so that a target that fails or is interrupted leaves the report as it was.
        store.write_manifest(manifest)


def check_target_in_run(target: Target, manifest: Manifest) -> None:
    labelled = manifest.data.label_file is not None or manifest.data.goals is not None
    for name, surrogate in manifest.surrogates.items():
        check_target(target, name, surrogate.classes, surrogate.size, labelled)


def _add_cells(
    manifest: Manifest, sets: list[AdversarialSet], targets: list[Target], execution: Execution
) -> list[str]:
    """Returns the name that the run knows each target under."""
    names = [plan.add_target(manifest, target, execution.batch_size) for target in targets]
    _list_targets(sets, names)
    environment = describe_environment(resolve_device(execution.device))
    if environment not in manifest.environments:
        manifest.environments.append(environment)
    return names


def _list_targets(sets: list[AdversarialSet], names: list[str]) -> None:
    for images in sets:
        images.targets = list(dict.fromkeys([*images.targets, *names]))
