"""`cogo adapt`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from cogo_runtime.cli.data_options import DATA_HELP, LabelBase, Labels, SkipUnreadable
from cogo_runtime.cli.shared import BatchSize, Device


def adapt(
    backbone: Annotated[
        str,
        Argument(
            metavar="BACKBONE",
            help="A timm or Hugging Face name, a checkpoint or a .toml; with or without a head.",
        ),
    ],
    data: Annotated[Path, Option(metavar="PATH", help=DATA_HELP)],
    out: Annotated[Path, Option(metavar="DIR", help="A new or empty folder.")],
    labels: Labels = None,
    label_base: LabelBase = None,
    class_names: Annotated[
        Path | None, Option(metavar="FILE", help="The target's classes in order, one to a line.")
    ] = None,
    classes: Annotated[
        int | None, Option(metavar="N", help="How many classes, if the highest have no images.")
    ] = None,
    skip: Annotated[int, Option(metavar="N", help="Leave out the first N images.")] = 0,
    limit: Annotated[int | None, Option(metavar="N", help="Then take N images.")] = None,
    skip_unreadable: SkipUnreadable = False,
    max_images: Annotated[
        int | None,
        Option(metavar="N", help="Fit to at most N, shared evenly by the classes. Default: 2000."),
    ] = None,
    size: Annotated[
        int | None, Option(metavar="N", help="The surrogate's input size. Default: the backbone's.")
    ] = None,
    device: Device = None,
    precision: Annotated[
        str, Option(metavar="NAME", help="The backbone's arithmetic: auto, fp32, bf16 or fp16.")
    ] = "auto",
    batch_size: BatchSize = None,
) -> None:
    """Fit a head to your own classes, and save a surrogate."""
    from cogo_runtime.adaptation import job

    result = job.adapt(
        backbone,
        data,
        out,
        labels=labels,
        label_base=label_base,
        class_names=class_names,
        classes=classes,
        skip=skip,
        limit=limit,
        skip_unreadable=skip_unreadable,
        max_images=max_images,
        size=size,
        device=device or "auto",
        precision=precision,
        batch_size=batch_size or "auto",
    )
    print(result)
