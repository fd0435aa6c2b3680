"""Times whole runs, from PNG files to the report."""

import logging
import shutil
from pathlib import Path
from statistics import median
from time import perf_counter

from cogo_engine.devices import resolve_device
from cogo_runtime.attacks.presets import Preset
from cogo_runtime.benchmark.clock import Spread, peak_memory
from cogo_runtime.benchmark.inputs import write_photographs
from cogo_runtime.benchmark.options import BenchOptions
from cogo_runtime.benchmark.results import Pipeline
from cogo_runtime.report.results import Report, load_report
from cogo_runtime.run.execute import execute_request
from cogo_runtime.run.options import RunOptions
from cogo_runtime.run.participants import EnsembleSpec, Model
from cogo_runtime.run.request import Request

log = logging.getLogger("cogo")

_PASSES = {"cpu": 200, "cuda": 40_000}
"""In a run whose images were not counted out."""
_FILE_SIZE = (375, 500)  # as in ImageNet


def time_pipeline(
    surrogate: Model | EnsembleSpec,
    preset: Preset,
    target: Model,
    options: BenchOptions,
    scratch: Path,
) -> Pipeline:
    device = resolve_device(options.device)
    count = options.images or max(1, _PASSES[device.type] // preset.build().gradient_passes)
    settings = RunOptions(
        data=write_photographs(count, _FILE_SIZE, scratch),
        no_labels=True,
        out=scratch / "run",
        device=options.device,
        precision=options.precision[0],
        compile=options.compile,
        backend=options.backend[0] if options.backend else "auto",
    )
    request = Request([preset], [8], [surrogate], [target], None)
    log.info("Timing whole runs")
    with peak_memory(device) as peak:
        warm_up, report = _stages(settings, request)
    runs = [_stages(settings, request)[0] for _ in range(options.repeats)]
    (cell,) = report.cells
    return Pipeline(
        *(surrogate.name, preset.name, cell.precision, target.name, cell.backend, count),
        images_per_second=Spread.of([count / sum(run.values()) for run in runs]),
        stage_seconds={stage: median(run[stage] for run in runs) for stage in warm_up},
        warm_up_seconds=sum(warm_up.values()),
        peak_megabytes=peak.megabytes,
    )


def _stages(settings: RunOptions, request: Request) -> tuple[dict[str, float], Report]:
    start = perf_counter()
    work = execute_request(settings, request, show_progress=False)
    finished = perf_counter()
    report = load_report(settings.out)
    report.render("table")
    stages = {
        "loading and checks": finished - start - sum(work.stage_seconds.values()),
        **{title.lower(): seconds for title, seconds in work.stage_seconds.items()},
        "report": perf_counter() - finished,
    }
    work.loaded.release()
    shutil.rmtree(settings.out)
    return stages, report
