"""Carries out a run. Everything that can be checked is checked before the attack starts."""

import logging
from itertools import product
from pathlib import Path

from cogo_engine.devices import resolve_device
from cogo_engine.target import Target
from cogo_runtime.attacks.budget import budget_levels
from cogo_runtime.attacks.loop import check_compatible
from cogo_runtime.attacks.presets import parse_attack
from cogo_runtime.data.folder import open_folder
from cogo_runtime.run import plan
from cogo_runtime.run.environment import describe_environment
from cogo_runtime.run.manifest import AdversarialSet, Manifest
from cogo_runtime.run.options import Execution, RunOptions
from cogo_runtime.run.participants import check_classes, identify, open_surrogates, open_targets
from cogo_runtime.run.shards import ShardWork
from cogo_runtime.run.store import RunStore

log = logging.getLogger("cogo")


def execute_run(
    options: RunOptions, surrogate_models: object, target_models: object, show_progress: bool
) -> None:
    presets = list({preset.name: preset for preset in map(parse_attack, options.attack)}.values())
    budgets = list(dict.fromkeys(map(budget_levels, options.eps)))
    device = resolve_device(options.device)
    surrogate_specs = identify(surrogate_models, "surrogate")
    target_specs = identify(target_models, "target")
    store = RunStore(options.out)
    store.check_usable()
    folder = open_folder(options.data, options.labels, options.skip, options.limit)

    surrogates = open_surrogates(surrogate_specs, options)
    for surrogate, preset in product(surrogates, presets):
        check_compatible(preset.build(), surrogate)
    for surrogate in surrogates:
        folder.check_labels(surrogate.classes, surrogate.name)
    targets = open_targets(target_specs, options)
    for surrogate, target in product(surrogates, targets):
        labelled = folder.labels is not None
        check_classes(target, surrogate.name, surrogate.classes, surrogate.size, labelled)

    with store.writing():
        manifest = plan.start_manifest(store, folder, options.seed, device.type)
        # Marks the folder as a run, but binds it to no images until they have all been read.
        store.write_manifest(manifest)
        store.write_index(manifest, folder.names, folder.hashes, folder.labels)
        work = ShardWork(store, manifest, show_progress)

        jobs = []
        for surrogate in surrogates:
            batch_size = options.batch_size or surrogate.fitting_batch_size()
            plan.add_surrogate(manifest, surrogate, batch_size)
            work.load(folder, surrogate.size)
            jobs += [
                (
                    plan.add_set(manifest, surrogate.name, p, levels),
                    p.build(),
                    surrogate,
                    batch_size,
                )
                for p, levels in product(presets, budgets)
            ]
        sets = [images for images, *_ in jobs]
        _commit(store, manifest, sets, targets, options)

        work.score(targets, sets, adversarial=False)
        for surrogate in surrogates:
            record = manifest.surrogates[surrogate.name]
            log.info(
                "Attacking %d images with %s (%s, %s)",
                *(len(folder.names), surrogate.name, record.device, record.precision),
            )
        work.attack(jobs)
        work.score(targets, sets, adversarial=True)


def execute_scoring(
    root: Path, target_models: object, execution: Execution, show_progress: bool
) -> None:
    """Scores a run's stored images on more targets."""
    store = RunStore(root)
    store.read_manifest()  # a wrong path should fail before any model is loaded
    targets = open_targets(identify(target_models, "target"), execution)
    with store.writing():
        manifest = store.read_manifest()
        sets = store.finished_sets(manifest)
        for (name, surrogate), target in product(manifest.surrogates.items(), targets):
            labelled = manifest.data.label_file is not None
            check_classes(target, name, surrogate.classes, surrogate.size, labelled)
        _commit(store, manifest, manifest.sets, targets, execution)
        work = ShardWork(store, manifest, show_progress)
        work.score(targets, sets, adversarial=False)
        work.score(targets, sets, adversarial=True)


def _commit(
    store: RunStore,
    manifest: Manifest,
    sets: list[AdversarialSet],
    targets: list[Target],
    execution: Execution,
) -> None:
    """Records the cells that are about to be computed, so that a report can miss them."""
    for target in targets:
        plan.add_target(manifest, target, execution.batch_size)
    for images in sets:
        images.targets = list(dict.fromkeys([*images.targets, *(t.name for t in targets)]))
    environment = describe_environment(resolve_device(execution.device))
    if environment not in manifest.environments:
        manifest.environments.append(environment)
    store.write_manifest(manifest)
