"""Times a target on each back end, precision and batch size."""

import logging
from collections.abc import Iterator
from functools import partial
from itertools import chain
from pathlib import Path
from tempfile import mkdtemp
from time import perf_counter
from typing import get_args

import numpy as np

from cogo_engine import backends
from cogo_engine.backends import Backend
from cogo_engine.devices import resolve_device
from cogo_engine.errors import CogoError
from cogo_engine.onnx_graph import Precision
from cogo_engine.target import ModelTarget
from cogo_runtime.benchmark.clock import Spread, peak_memory, timed, timed_for
from cogo_runtime.benchmark.inputs import photographs, write_photographs
from cogo_runtime.benchmark.options import BenchOptions
from cogo_runtime.benchmark.results import FEWEST_FOR_P99, ScoringRow
from cogo_runtime.exporting.target import write_target
from cogo_runtime.models.classifier import load_classifier
from cogo_runtime.models.spec import ModelSpec
from cogo_runtime.run.loaded import Loaded
from cogo_runtime.run.options import Execution
from cogo_runtime.run.participants import Model

log = logging.getLogger("cogo")

_USUAL_SIZE = (224, 224)


def check_can_score(model: Model, options: BenchOptions) -> None:
    if options.target_precision and not _is_exportable(model):
        raise CogoError(f"{model.name} has its own precision. Remove --target-precision.")
    if set(options.target_precision or ()) - {"fp32"} and _backends(model, options) == ["torch"]:
        raise CogoError(
            "PyTorch scores targets in fp32. Add --backend, or remove --target-precision."
        )
    for backend in options.backend or ():
        if backend != "auto":
            backends.require(backend, resolve_device(options.device))


def time_scoring(model: Model, options: BenchOptions, scratch: Path) -> Iterator[ScoringRow]:
    chosen = _backends(model, options)
    for precision in (
        options.target_precision or get_args(Precision)[: 3 if _is_exportable(model) else 1]
    ):
        usable = [each for each in chosen if each != "torch" or precision == "fp32"]
        if not usable:
            continue
        start = perf_counter()
        source = model if precision == "fp32" else _exported(model, precision, scratch)
        export_seconds = perf_counter() - start
        for backend in usable:
            log.info("Timing %s on %s", model.name, backend)
            yield from _rows(model.name, source, backend, options, export_seconds)


def _is_exportable(model: Model) -> bool:
    return isinstance(model, ModelSpec) and not model.is_graph


def _backends(model: Model, options: BenchOptions) -> list[Backend]:
    if options.backend:
        return list(options.backend)
    if not isinstance(model, ModelSpec) or model.is_engine or model.backend != "auto":
        return ["auto"]
    compiled = backends.compiled_backends(resolve_device(options.device))
    return (compiled or ["auto"]) if model.is_graph else ["torch", *compiled]


def _exported(model: Model, precision: Precision, scratch: Path) -> ModelSpec:
    assert isinstance(model, ModelSpec)
    classifier, out = load_classifier(model), Path(mkdtemp(dir=scratch), "target.onnx")
    images = write_photographs(3, classifier.preprocessing.size, scratch)
    write_target(classifier, model, out, precision, images, None, show_progress=False)
    return ModelSpec(model=str(out), name=model.name)


def _rows(
    name: str, model: Model, backend: Backend, options: BenchOptions, export_seconds: float
) -> Iterator[ScoringRow]:
    execution = Execution(
        device=options.device, backend=backend, batch_size=max(options.batch_size)
    )
    loaded, start = Loaded(execution), perf_counter()
    target = loaded.target(model)
    load_seconds, described = export_seconds + perf_counter() - start, target.describe()
    device = resolve_device(options.device if described["device"] == "cuda" else "cpu")
    size = target.preprocessing.size if isinstance(target, ModelTarget) else _USUAL_SIZE
    for batch in options.batch_size:
        call = partial(target, photographs(batch, size))
        with peak_memory(device) as peak:
            warm_up = timed(call, device)
        repeats = [timed_for(call, device, options.seconds) for _ in range(options.repeats)]
        latencies = 1000 * np.array(list(chain(*repeats)))
        has_p99 = len(latencies) >= FEWEST_FOR_P99
        yield ScoringRow(
            *(name, described["backend"], described["device"], described.get("precision"), batch),
            images_per_second=Spread.of([batch * len(times) / sum(times) for times in repeats]),
            calls=len(latencies),
            median_ms=float(np.median(latencies)),
            p99_ms=float(np.quantile(latencies, 0.99, method="higher")) if has_p99 else None,
            load_seconds=load_seconds,
            warm_up_seconds=warm_up,
            peak_megabytes=peak.megabytes,
        )
    del target, call
    loaded.release()
