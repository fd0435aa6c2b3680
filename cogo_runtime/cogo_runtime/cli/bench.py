"""`cogo bench`."""

import logging
from pathlib import Path
from typing import Annotated, Literal

from typer import Option

from cogo_runtime.cli.shared import Compile, Device

log = logging.getLogger("cogo")

Names = list[str] | None


def bench(
    surrogate: Annotated[
        Names, Option(metavar="MODEL", help="Default: vit_small_patch16_224. Repeats.")
    ] = None,
    attack: Annotated[Names, Option(metavar="NAME[:...]", help="Default: cogo. Repeats.")] = None,
    precision: Annotated[
        Names, Option(metavar="NAME", help="The surrogates'. Default: auto. Repeats.")
    ] = None,
    target: Annotated[Names, Option(metavar="MODEL", help="Default: resnet50. Repeats.")] = None,
    backend: Annotated[
        Names, Option(metavar="NAME", help="Default: each that is installed. Repeats.")
    ] = None,
    target_precision: Annotated[
        Names, Option(metavar="NAME", help="Default: fp32, fp16 and int8. Repeats.")
    ] = None,
    batch_size: Annotated[
        list[int] | None, Option(metavar="N", help="The targets'. Default: 1 and 32. Repeats.")
    ] = None,
    only: Annotated[
        Names, Option(metavar="PART", help="attack, scoring or pipeline. Repeats.")
    ] = None,
    images: Annotated[int | None, Option(metavar="N", help="In the pipeline's runs.")] = None,
    repeats: Annotated[int, Option(metavar="N", help="Of each measurement.")] = 3,
    seconds: Annotated[float, Option(metavar="S", help="The least time of a repeat.")] = 2,
    compile: Compile = None,
    device: Device = None,
    random_weights: Annotated[bool, Option("--random-weights", help="Download nothing.")] = False,
    out: Annotated[Path | None, Option(metavar="DIR", help="For bench.json and bench.png.")] = None,
    format: Annotated[Literal["table", "json"], Option(case_sensitive=False)] = "table",
) -> None:
    """Time attacks, scoring and a whole run on this machine."""
    from cogo_runtime.benchmark import job

    result = job.bench(
        surrogate,
        attack,
        target,
        out,
        only=only,
        precision=precision,
        backend=backend,
        target_precision=target_precision,
        batch_size=batch_size,
        images=images,
        repeats=repeats,
        seconds=seconds,
        compile=compile,
        device=device or "auto",
        random_weights=random_weights,
    )
    print(result.to_json() if format == "json" else result)
    if out:
        log.info("Wrote bench.json and bench.png in %s", out)
