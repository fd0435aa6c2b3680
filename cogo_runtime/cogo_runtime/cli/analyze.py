"""The `analyze` command. It imports its work when called, so that --help answers at once."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from cogo_engine.errors import CogoError
from cogo_runtime.cli.data_options import (
    DATA_HELP,
    ClassNames,
    LabelBase,
    Labels,
    NoLabels,
    SkipUnreadable,
)
from cogo_runtime.cli.shared import BatchSize, Device


def analyze(
    data: Annotated[Path, Option(metavar="PATH", help=DATA_HELP)],
    surrogate: Annotated[
        list[str], Option(metavar="MODEL", help="The model to attack and look into. Repeats.")
    ],
    out: Annotated[Path, Option(metavar="DIR", help="The folder for the pictures and the data.")],
    analyses: Annotated[
        list[str] | None,
        Argument(metavar="ANALYSIS", help="dispersion, sensitivity or spectrum. Default: all."),
    ] = None,
    labels: Labels = None,
    label_base: LabelBase = None,
    class_names: ClassNames = None,
    no_labels: NoLabels = False,
    skip_unreadable: SkipUnreadable = False,
    attack: Annotated[
        list[str] | None, Option(metavar="NAME[:KEY=VALUE,...]", help="Default: cogo. Repeats.")
    ] = None,
    eps: Annotated[
        list[str] | None, Option(metavar="BUDGET", help="The largest pixel change. Default: 8/255.")
    ] = None,
    limit: Annotated[int, Option(metavar="N", help="Take N images, by name.")] = 8,
    skip: Annotated[int, Option(metavar="N", help="Leave out the first N images.")] = 0,
    seed: Annotated[int, Option(metavar="N", help="For the attacks' random numbers.")] = 0,
    device: Device = None,
    precision: Annotated[
        str,
        Option(metavar="NAME", help="The attacks': auto, fp32, bf16 or fp16. Measuring is fp32."),
    ] = "auto",
    batch_size: BatchSize = None,
) -> None:
    """Draw gradient dispersion, sensitivity maps and spectra."""
    # --eps repeats in 'cogo run', so a second one must not silently replace the first.
    budget, *others = eps or ["8/255"]
    if others:
        raise CogoError("'cogo analyze' takes one --eps. Run it again with another --out.")

    from cogo_runtime import analysis

    result = analysis.analyze(
        data,
        surrogate,
        attack or "cogo",
        out=out,
        analyses=analyses or None,
        labels=labels,
        label_base=label_base,
        class_names=class_names,
        no_labels=no_labels,
        skip_unreadable=skip_unreadable,
        eps=budget,
        limit=limit,
        skip=skip,
        seed=seed,
        device=device or "auto",
        precision=precision,
        batch_size=batch_size or "auto",
    )
    print(*result.files, sep="\n")
