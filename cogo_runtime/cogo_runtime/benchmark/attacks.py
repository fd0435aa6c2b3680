"""Times the attack loop."""

import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from time import perf_counter

import torch

from cogo_runtime.attacks.acceleration import choose_compiling
from cogo_runtime.attacks.loop import attack_images
from cogo_runtime.attacks.presets import Preset
from cogo_runtime.benchmark.ceiling import pass_gflop
from cogo_runtime.benchmark.clock import Spread, peak_memory, timed, timed_for
from cogo_runtime.benchmark.inputs import photographs
from cogo_runtime.benchmark.options import BenchOptions
from cogo_runtime.benchmark.results import AttackRow
from cogo_runtime.run.loaded import Loaded
from cogo_runtime.run.options import Execution
from cogo_runtime.run.participants import EnsembleSpec, Model, load_members
from cogo_runtime.run.plan import precision_of
from cogo_runtime.surrogate.exported import ExportedSurrogate
from cogo_runtime.surrogate.precision import fastest_if_safe

log = logging.getLogger("cogo")

_LEVELS = 8
_LARGE_JOB = 10**6
"""In images. Its steady speed is what is timed."""


def time_attacks(
    model: Model | EnsembleSpec,
    presets: Sequence[Preset],
    options: BenchOptions,
    ceiling: Callable[[str], float],
) -> Iterator[AttackRow]:
    """`ceiling` gives a precision's, in GFLOP/s."""
    gflop = None
    for asked in options.precision:
        precision = fastest_if_safe(asked, _LEVELS, targeted=False)
        loaded, start = (
            Loaded(Execution(device=options.device, precision=precision)),
            perf_counter(),
        )
        surrogate = loaded.surrogate(model)
        load_seconds, device = perf_counter() - start, surrogate.device
        precision, batch = precision_of(surrogate), surrogate.fitting_batch_size()
        for preset in presets:
            preset.check_applies([surrogate])
        if gflop is None and not isinstance(surrogate, ExportedSurrogate):
            gflop = pass_gflop(load_members(model), device)
        for preset in presets:
            log.info("Timing %s on %s in %s", preset.name, model.name, precision)
            whole = preset.build()
            images = photographs(max(1, batch // whole.samples), surrogate.size)
            labels = torch.zeros(len(images), dtype=torch.int64)
            run = partial(attack_images, surrogate=surrogate, images=images, labels=labels)
            run = partial(run, levels=_LEVELS, seed=0, batch_size=batch)
            with peak_memory(device) as peak:
                warm_up = timed(partial(run, replace(whole, steps=1)), device)
            compile_seconds = None
            if choose_compiling(options.compile, whole, surrogate, batch, _LARGE_JOB) != "no":
                run = partial(run, compiling="required")
                compile_seconds = timed(partial(run, replace(whole, steps=1)), device)
            # A step costs the same however many there are, and a CPU would need minutes for all.
            steps = whole.steps if device.type == "cuda" else int(options.seconds / warm_up)
            attack = replace(whole, steps=min(whole.steps, max(1, steps)))
            passes = len(images) * attack.gradient_passes
            repeats = [
                timed_for(partial(run, attack), device, options.seconds)
                for _ in range(options.repeats)
            ]
            ms = Spread.of([1000 * sum(times) / len(times) / passes for times in repeats])
            yield AttackRow(
                *(model.name, preset.name, precision, batch, ms),
                images_per_second=1000 / (ms.median * whole.gradient_passes),
                gflop_per_pass=gflop,
                share_of_ceiling=gflop and 1000 * gflop / ms.median / ceiling(precision),
                load_seconds=load_seconds,
                warm_up_seconds=warm_up,
                compile_seconds=compile_seconds,
                peak_megabytes=peak.megabytes,
            )
            del run
        del surrogate
        loaded.release()
