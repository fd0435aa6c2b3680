"""`cogo gate`."""

import logging
from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Option

from cogo_runtime.cli.data_options import DATA_HELP, ClassNames, LabelBase, Labels, SkipUnreadable
from cogo_runtime.cli.shared import Backend, BatchSize, Device, NoPreflight, Resolution, Workers

log = logging.getLogger("cogo")


def gate(
    target: Annotated[list[str], Option(metavar="MODEL", help="The model to judge.")],
    data: Annotated[Path, Option(metavar="PATH", help=DATA_HELP)],
    out: Annotated[Path, Option(metavar="RUN", help="The folder for the run and its reports.")],
    min_robust: Annotated[
        str | None, Option(metavar="SHARE", help="The least robust accuracy that passes.")
    ] = None,
    baseline: Annotated[
        Path | None, Option(metavar="RUN", help="An earlier gate, whose images are reused.")
    ] = None,
    max_drop: Annotated[
        str | None, Option(metavar="SHARE", help="The largest fall from the baseline that passes.")
    ] = None,
    confidence: Annotated[str, Option(metavar="SHARE", help="Of each bound.")] = "0.95",
    surrogate: Annotated[
        list[str] | None, Option(metavar="MODEL", help="Default: vit_small_patch16_224. Repeats.")
    ] = None,
    attack: Annotated[
        list[str] | None,
        Option(metavar="NAME[:KEY=VALUE,...]", help="Default: cogo-plus. square makes queries."),
    ] = None,
    float_model: Annotated[
        str | None, Option(metavar="MODEL", help="The target's source, for a white-box attack.")
    ] = None,
    class_map: Annotated[
        Path | None,
        Option(metavar="FILE", help="The surrogate's classes for each of the target's."),
    ] = None,
    eps: Annotated[
        list[str] | None, Option(metavar="BUDGET", help="The largest pixel change. Default: 8/255.")
    ] = None,
    resolution: Resolution = "own",
    labels: Labels = None,
    label_base: LabelBase = None,
    class_names: ClassNames = None,
    skip_unreadable: SkipUnreadable = False,
    limit: Annotated[int | None, Option(metavar="N", help="Take N images, by name.")] = None,
    skip: Annotated[int, Option(metavar="N", help="Leave out the first N images.")] = 0,
    seed: Annotated[int, Option(metavar="N")] = 0,
    device: Device = None,
    precision: Annotated[str, Option(metavar="NAME", help="The surrogates'.")] = "auto",
    backend: Backend = None,
    batch_size: BatchSize = None,
    workers: Workers = None,
    no_preflight: NoPreflight = False,
    format: Annotated[Literal["table", "json"], Option(case_sensitive=False)] = "table",
) -> None:
    """Judge a release: exits with 0 if it passes, 1 if it fails, and 3 if that is not settled."""
    from cogo_runtime import auditing

    result = auditing.gate(
        target,
        data,
        surrogate,
        attack,
        out,
        min_robust=min_robust,
        baseline=baseline,
        max_drop=max_drop,
        confidence=confidence,
        float_model=float_model,
        class_map=class_map,
        eps=eps or None,
        resolution=resolution or "own",
        labels=labels,
        label_base=label_base,
        class_names=class_names,
        skip_unreadable=skip_unreadable,
        limit=limit,
        skip=skip,
        seed=seed,
        device=device or "auto",
        precision=precision,
        backend=backend or "auto",
        batch_size=batch_size or "auto",
        workers=workers,
        preflight=not no_preflight,
    )
    log.info("Wrote junit.xml, summary.md, report.html and gate.json in %s", out)
    print(result.model_dump_json(indent=2) if format == "json" else result)
    raise typer.Exit(result.exit_status)
