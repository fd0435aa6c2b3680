"""The whole of `cogo bench`."""

import tempfile
from collections.abc import Sequence
from pathlib import Path

import torch

from cogo_engine.devices import resolve_device
from cogo_engine.errors import CogoError
from cogo_engine.files import atomic_write
from cogo_runtime.api import Method, PathLike, Surrogates, Targets
from cogo_runtime.attacks.presets import parse_attack
from cogo_runtime.benchmark.attacks import time_attacks
from cogo_runtime.benchmark.ceiling import gemm_ceiling
from cogo_runtime.benchmark.inputs import surrogate_with_random_weights, with_random_weights
from cogo_runtime.benchmark.options import BenchOptions
from cogo_runtime.benchmark.pipeline import time_pipeline
from cogo_runtime.benchmark.plot import draw_benchmark
from cogo_runtime.benchmark.results import Benchmark
from cogo_runtime.benchmark.scoring import check_can_score, time_scoring
from cogo_runtime.run.environment import describe_environment
from cogo_runtime.run.participants import identify
from cogo_runtime.surrogate.loading import DEFAULT_SURROGATE
from cogo_runtime.surrogate.precision import PRECISIONS, resolve_precision


def bench(
    surrogates: Surrogates | None = None,
    attacks: Method | Sequence[Method] | None = None,
    targets: Targets | None = None,
    out: PathLike | None = None,
    *,
    only: str | Sequence[str] | None = None,
    precision: str | Sequence[str] | None = None,
    backend: str | Sequence[str] | None = None,
    target_precision: str | Sequence[str] | None = None,
    batch_size: int | Sequence[int] | None = None,
    images: int | None = None,
    repeats: int = 3,
    seconds: float = 2,
    compile: bool | None = None,
    device: str | torch.device = "auto",
    random_weights: bool = False,
) -> Benchmark:
    """Does what `cogo bench` does."""
    given = {
        "only": only,
        "attack": attacks,
        "precision": precision,
        "backend": backend,
        "target_precision": target_precision,
        "batch_size": batch_size,
        "images": images,
        "repeats": repeats,
        "seconds": seconds,
        "compile": compile,
        "device": str(device),
        "random_weights": random_weights,
    }
    options = BenchOptions.parse({k: v for k, v in given.items() if v is not None}, "Options")
    folder = None if out is None else Path(out)
    if folder:
        folder.mkdir(parents=True, exist_ok=True)  # before minutes are spent
    with tempfile.TemporaryDirectory() as scratch, torch.inference_mode(False):
        result = _measure(surrogates, targets, options, Path(scratch))
    if folder:
        files = {"bench.json": result.to_json().encode(), "bench.png": draw_benchmark(result)}
        for name, content in files.items():
            with atomic_write(folder / name) as file:
                file.write(content)
    return result


def _measure(
    surrogates: object, targets: object, options: BenchOptions, scratch: Path
) -> Benchmark:
    device, presets = resolve_device(options.device), list(map(parse_attack, options.attack))
    if idle := [preset.name for preset in presets if not preset.build().gradient_passes]:
        raise CogoError(f"{idle[0]} makes no gradient pass to time. Choose another --attack.")
    for precision in options.precision:
        resolve_precision(precision, device)
    sources = identify(DEFAULT_SURROGATE if surrogates is None else surrogates, "surrogate")
    scorers = identify("resnet50" if targets is None else targets, "target")
    for model in scorers:
        check_can_score(model, options)
    if options.random_weights:
        sources = [surrogate_with_random_weights(each, scratch) for each in sources]
        scorers = [with_random_weights(each, scratch) for each in scorers]
    result = Benchmark(describe_environment(device), options.random_weights, options.repeats)

    def ceiling(precision: str) -> float:
        """Measured again beside each row, and the best is kept, since machines drift."""
        found = gemm_ceiling(device, PRECISIONS[precision], options.seconds)
        result.ceilings_gflops[precision] = max(found, result.ceilings_gflops.get(precision, 0))
        return result.ceilings_gflops[precision]

    for source in sources if "attack" in options.only else ():
        result.attacks += time_attacks(source, presets, options, ceiling)
    for scorer in scorers if "scoring" in options.only else ():
        result.scoring += time_scoring(scorer, options, scratch)
    if "pipeline" in options.only:
        result.pipeline = time_pipeline(sources[0], presets[0], scorers[0], options, scratch)
    return result
