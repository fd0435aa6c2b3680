"""The `inspect` command. It imports its work when called, so that --help answers at once."""

import json
import logging
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from cogo_runtime.cli.data_options import DATA_HELP, LabelBase, Labels, SkipUnreadable
from cogo_runtime.cli.shared import BatchSize, Device

log = logging.getLogger("cogo")


def inspect(
    model: Annotated[Path, Argument(metavar="FILE.onnx", help="The classifier.")],
    data: Annotated[Path, Option(metavar="PATH", help=f"{DATA_HELP} It needs labels.")],
    out: Annotated[
        Path | None, Option(metavar="FILE.toml", help="A new file for the settings, for --target.")
    ] = None,
    labels: Labels = None,
    label_base: LabelBase = None,
    class_names: Annotated[
        Path | None, Option(metavar="FILE", help="The model's classes in order, one to a line.")
    ] = None,
    skip_unreadable: SkipUnreadable = False,
    skip: Annotated[int, Option(metavar="N", help="Leave out the first N images.")] = 0,
    limit: Annotated[int | None, Option(metavar="N", help="Take N images, by name.")] = None,
    device: Device = None,
    batch_size: BatchSize = None,
    format: Annotated[Literal["table", "json"], Option(case_sensitive=False)] = "table",
) -> None:
    """Find how an ONNX file's input is prepared, and write its .toml."""
    from cogo_runtime.inspection import job

    findings = job.inspect(
        model,
        data,
        out,
        labels=labels,
        label_base=label_base,
        class_names=class_names,
        skip=skip,
        limit=limit,
        skip_unreadable=skip_unreadable,
        device=device or "auto",
        batch_size=batch_size or "auto",
    )
    print(
        json.dumps(asdict(findings), indent=2) if format == "json" else findings.render().rstrip()
    )
    if out:
        log.info("Wrote %s. Give it to --target.", out)
    else:
        log.info("Add --out target.toml to keep these settings.")
