"""Runs a gate."""

from cogo_engine.errors import CogoError
from cogo_runtime.audit import baseline as baselines
from cogo_runtime.audit.controls import measure_own_success, measure_progress
from cogo_runtime.audit.evidence import read_evidence
from cogo_runtime.audit.files import refuse_to_overwrite, write_files
from cogo_runtime.audit.judgement import judge
from cogo_runtime.audit.options import GateOptions
from cogo_runtime.audit.result import GateResult
from cogo_runtime.audit.suite import how_classes_meet, plan_suite
from cogo_runtime.data.batches import OWN_SIZE
from cogo_runtime.data.image_set import FoundImages
from cogo_runtime.run.execute import execute_request
from cogo_runtime.run.loaded import Loaded
from cogo_runtime.run.locks import RunLock
from cogo_runtime.run.options import WHOLE, RunOptions
from cogo_runtime.run.request import Request
from cogo_runtime.run.store import RunStore


def run_gate(
    options: GateOptions,
    target: object,
    surrogates: object,
    float_model: object,
    show_progress: bool,
) -> GateResult:
    store = RunStore(options.out)
    refuse_to_overwrite(options.out)
    suite = plan_suite(options, surrogates, target, float_model)
    baseline = baselines.read_baseline(options.baseline) if options.baseline else None

    def revise(settled: RunOptions, loaded: Loaded, found: FoundImages) -> Request:
        request = suite.fit_to_target(loaded, settled.resolution or OWN_SIZE)
        if all(role == "noise" for role, _ in suite.planned()):
            raise CogoError(
                "Noise is the control, and a gate needs an attack too. Add --attack cogo-plus."
            )
        if baseline and options.baseline:
            baselines.check_same_attacks(
                baseline, suite.planned(), request.budgets[0], options.baseline
            )
            baselines.check_same_images(baseline, found.hashes(), options.baseline)
            baselines.borrow_images(options.baseline, options.out)
        return request

    work = execute_request(options, suite.request, show_progress, revise)
    attacks, models = work.assignment.attacks, work.assignment.surrogates
    with RunLock(store, WHOLE).working():
        manifest = store.read_manifest()
        by_key = {images.key: images for images in manifest.sets}
        sets = [
            (suite.role_of(s, models.get(s.surrogate)), s) for s in map(by_key.__getitem__, attacks)
        ]
        for _, images in reversed(sets):  # the last surrogate may still be loaded
            if images.gradient_passes and images.own_success is None:
                model = work.loaded.surrogate(models[images.surrogate])
                images.own_success = measure_own_success(
                    store, manifest, images, attacks[images.key], model
                )
                del model
            elif images.queries and images.own_success is None:
                batch = manifest.surrogates[images.surrogate].batch_size
                queried = work.loaded.target(suite.request.targets[0])
                images.own_success = measure_progress(store, manifest, images, queried, batch)
        store.write_manifest(manifest)

        evidence = read_evidence(store, manifest, next(iter(work.assignment.targets)), sets)
        if baseline and options.baseline:
            baselines.check_comparable(baseline, evidence, options.baseline)
        modes = {
            images.key: how_classes_meet(models[images.surrogate], attacks[images.key].on_features)
            for role, images in sets
            if role == "transfer"
        }
        assert suite.classes is not None
        result = judge(evidence, baseline, options, modes, suite.classes.title)
        write_files(store, result, evidence, baseline)
    return result
