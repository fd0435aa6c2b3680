"""The options and the output that several commands share."""

import logging
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Option

if TYPE_CHECKING:
    from cogo_runtime.report.results import Report

log = logging.getLogger("cogo")

TARGET_HELP = (
    "A model to fool: a timm name, a checkpoint, an .onnx or .engine file, or a .toml. Repeats."
)

Run = Annotated[Path, Argument(metavar="RUN", help="The run's folder.")]
Device = Annotated[str | None, Option(metavar="NAME", help="auto (default), cpu, cuda or cuda:N.")]
Backend = Annotated[
    str | None,
    Option(
        metavar="NAME", help="auto (default), tensorrt, onnxruntime, onnxruntime-tensorrt or torch."
    ),
]
BatchSize = Annotated[
    str | None, Option(metavar="N", help="Model inputs in one pass, or auto (default).")
]
Compile = Annotated[
    bool | None,
    Option("--compile/--no-compile", help="The attack's step, on CUDA. Default: for large jobs."),
]
Resolution = Annotated[
    str | None,
    Option(metavar="SIZE", help="Attack images at the model's size, their own, or HEIGHTxWIDTH."),
]
Workers = Annotated[
    int | None, Option(metavar="N", help="Share the work among N processes on Ray, one to a GPU.")
]
RayAddress = Annotated[
    str | None, Option(metavar="ADDRESS", help="Use this Ray cluster, not one of our own.")
]
NoPreflight = Annotated[
    bool, Option("--no-preflight", help="Go on even if a model gets the clean images wrong.")
]
Format = Annotated[
    Literal["table", "json", "csv", "markdown", "latex", "html"] | None,
    Option(case_sensitive=False, help="The report's format. Default: table."),
]


def show(result: "Report", format: str, output: Path | None = None) -> None:
    text = result.render(format)
    if output:
        output.parent.mkdir(parents=True, exist_ok=True)
        output.write_text(text, encoding="utf-8")
    else:
        sys.stdout.write(text)
    if format == "csv":  # it has no place for them
        for note in result.notes:
            log.warning("%s", note)
