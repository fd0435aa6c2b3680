"""The Python call that gates a release."""

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch.utils.data import Dataset

from cogo_runtime.api import Method, PathLike, Surrogates, Targets
from cogo_runtime.audit.files import retire_verdict
from cogo_runtime.audit.job import run_gate
from cogo_runtime.audit.options import GateOptions
from cogo_runtime.audit.result import GateResult
from cogo_runtime.surrogate.loading import SurrogateSource


def gate(
    target: Targets,
    data: PathLike | Dataset[Any],
    surrogates: Surrogates | None = None,
    attacks: Method | Sequence[Method] | None = None,
    out: PathLike | None = None,
    *,
    min_robust: float | str | None = None,
    baseline: PathLike | None = None,
    max_drop: float | str | None = None,
    confidence: float | str = 0.95,
    float_model: SurrogateSource | None = None,
    class_map: PathLike | None = None,
    eps: float | str | Sequence[float | str] | None = None,
    resolution: str | int | tuple[int, int] = "own",
    labels: PathLike | None = None,
    label_base: int | None = None,
    class_names: PathLike | None = None,
    skip_unreadable: bool = False,
    limit: int | None = None,
    skip: int = 0,
    seed: int = 0,
    device: str | torch.device = "auto",
    precision: str = "auto",
    backend: str = "auto",
    batch_size: int | str = "auto",
    workers: int | None = None,
    preflight: bool = True,
    progress: bool = True,
) -> GateResult:
    """Does what `cogo gate` does. The result is true only if the gate passed."""
    if out is not None and not (baseline and Path(baseline).resolve() == Path(out).resolve()):
        retire_verdict(Path(out))
    with tempfile.TemporaryDirectory() as scratch, torch.inference_mode(False):
        options = GateOptions.from_options(
            {
                "data": data,
                "out": scratch if out is None else out,
                "attack": attacks,
                "min_robust": min_robust,
                "baseline": baseline,
                "max_drop": max_drop,
                "confidence": confidence,
                "class_map": class_map,
                "eps": eps,
                "resolution": resolution,
                "labels": labels,
                "label_base": label_base,
                "class_names": class_names,
                "skip_unreadable": skip_unreadable,
                "limit": limit,
                "skip": skip,
                "seed": seed,
                "device": device,
                "precision": precision,
                "backend": backend,
                "batch_size": batch_size,
                "workers": workers,
                "preflight": preflight,
            }
        )
        return run_gate(options, target, surrogates, float_model, progress)
