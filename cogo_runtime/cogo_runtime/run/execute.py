"""Carries out a run. Everything that can be checked is checked before the attack starts."""

from itertools import product
from pathlib import Path

from cogo_engine.devices import resolve_device
from cogo_engine.target import Target
from cogo_runtime.attacks.budget import budget_levels
from cogo_runtime.attacks.presets import parse_attack
from cogo_runtime.data.folder import open_folder
from cogo_runtime.run import plan
from cogo_runtime.run.checks import check_target
from cogo_runtime.run.environment import describe_environment
from cogo_runtime.run.manifest import AdversarialSet, Manifest
from cogo_runtime.run.options import Execution, RunOptions
from cogo_runtime.run.participants import identify, open_surrogate, open_targets, probe_behaviour
from cogo_runtime.run.shards import AttackJob, ShardWork
from cogo_runtime.run.store import RunStore


def execute_run(
    options: RunOptions, surrogate_models: object, target_models: object, show_progress: bool
) -> None:
    presets = list(map(parse_attack, options.attack))
    budgets = list(map(budget_levels, options.eps))
    device = resolve_device(options.device)
    surrogate_specs = identify(surrogate_models, "surrogate")
    target_specs = identify(target_models, "target")
    store = RunStore(options.out)
    store.check_usable()
    folder = open_folder(options.data, options.labels, options.skip, options.limit)

    surrogates = [
        open_surrogate(s, options, usual_size=folder.common_size) for s in surrogate_specs
    ]
    for preset in presets:
        preset.check_applies(surrogates)
    for surrogate in surrogates:
        folder.check_labels(surrogate.classes, surrogate.name)
    targets = open_targets(target_specs, options)
    for surrogate, target in product(surrogates, targets):
        labelled = folder.labels is not None
        check_target(target, surrogate.name, surrogate.classes, surrogate.size, labelled)

    with store.writing():
        manifest = plan.start_manifest(store, folder, options, device.type)
        # Marks the folder as a run, but binds it to nothing until the clean images are scored.
        store.write_manifest(manifest)
        store.write_index(manifest, folder.names, folder.hashes, folder.labels)
        work = ShardWork(store, manifest, show_progress)

        jobs: dict[str, AttackJob] = {}
        for spec, surrogate in zip(surrogate_specs, surrogates, strict=True):
            batch_size = options.batch_size or surrogate.fitting_batch_size()
            behaviour = probe_behaviour(spec, surrogate)
            name = plan.add_surrogate(manifest, surrogate, batch_size, behaviour)
            work.load(folder, surrogate.size)
            for preset, levels in product(presets, budgets):
                images = plan.add_set(manifest, name, preset, levels)
                jobs[images.key] = AttackJob(images, preset.build(), surrogate, batch_size)
        named = _add_cells(manifest, [job.images for job in jobs.values()], targets, options)
        work.score(named, adversarial=False)
        work.measure_clean_accuracy(list(jobs.values()), list(named))
        store.write_manifest(manifest)

        work.attack(list(jobs.values()))
        work.score(named, adversarial=True)


def execute_scoring(
    root: Path, target_models: object, execution: Execution, show_progress: bool
) -> None:
    """Scores a run's stored images on more targets."""
    store = RunStore(root)
    store.finished_sets(store.read_manifest())  # fails before any model is loaded
    targets = open_targets(identify(target_models, "target"), execution)
    with store.writing():
        manifest = store.read_manifest()
        for (name, surrogate), target in product(manifest.surrogates.items(), targets):
            labelled = manifest.data.label_file is not None
            check_target(target, name, surrogate.classes, surrogate.size, labelled)
        named = _add_cells(manifest, manifest.sets, targets, execution)
        work = ShardWork(store, manifest, show_progress)
        work.score(named, adversarial=False)
        work.score(named, adversarial=True)
        # Last, so that a target that fails or is interrupted leaves the report as it was.
        store.write_manifest(manifest)


def _add_cells(
    manifest: Manifest, sets: list[AdversarialSet], targets: list[Target], execution: Execution
) -> dict[str, Target]:
    """Returns the targets by the names that the run knows them under."""
    named = {plan.add_target(manifest, target, execution.batch_size): target for target in targets}
    for images in sets:
        images.targets = list(dict.fromkeys([*images.targets, *named]))
    environment = describe_environment(resolve_device(execution.device))
    if environment not in manifest.environments:
        manifest.environments.append(environment)
    return named
