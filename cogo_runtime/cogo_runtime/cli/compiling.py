"""`cogo export`, `cogo compile` and `cogo parity`."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Argument, Option

from cogo_runtime.cli.shared import BatchSize, Device, Run

DISAGREE = 1

export = typer.Typer(no_args_is_help=True, help="Write a target or a surrogate as an ONNX file.")

Model = Annotated[
    str, Argument(metavar="MODEL", help="A timm or Hugging Face name, a checkpoint or a .toml.")
]
OnnxFile = Annotated[Path, Option(metavar="FILE.onnx", help="The file to write.")]


@export.command()
def target(
    model: Model,
    out: OnnxFile,
    precision: Annotated[
        Literal["fp32", "fp16", "int8"], Option(case_sensitive=False, help="The file's arithmetic.")
    ] = "fp32",
    data: Annotated[
        Path | None, Option(metavar="DIR", help="Images to check it on. int8 calibrates on them.")
    ] = None,
    calibration_images: Annotated[
        int | None, Option(metavar="N", help="How many of them int8 takes. Default: 64.")
    ] = None,
) -> None:
    """Export a classifier, with its preprocessing and classes."""
    from cogo_runtime.compiling import export_target

    print(export_target(model, out, precision, data=data, calibration_images=calibration_images))


@export.command()
def surrogate(
    model: Model,
    out: OnnxFile,
    attack: Annotated[
        str | None,
        Option(metavar="NAME[:KEY=VALUE,...]", help="Put this attack's gradient rules inside."),
    ] = None,
) -> None:
    """Export a surrogate's forward and backward passes, with its qkv gradients."""
    from cogo_runtime.compiling import export_surrogate

    print(export_surrogate(model, out, attack))


def compile_file(
    model: Annotated[str, Argument(metavar="FILE.onnx", help="An ONNX file, or its .toml.")],
    out: Annotated[Path, Option(metavar="FILE.engine", help="The file to write.")],
    max_batch: Annotated[
        int | None,
        Option(metavar="N", help="The largest batch. Default: 64, or 40 for a surrogate."),
    ] = None,
    bare: Annotated[
        bool, Option("--bare", help="Write only the plan, as trtexec does, for other programs.")
    ] = False,
    device: Device = None,
) -> None:
    """Build a TensorRT engine from an ONNX file."""
    from cogo_runtime.compiling import compile_engine

    print(compile_engine(model, out, max_batch=max_batch, bare=bare, device=device or "auto"))


def parity(
    run: Run,
    target: Annotated[
        list[str], Option(metavar="MODEL", help="Twice, or once with --backend twice.")
    ],
    backend: Annotated[
        list[str] | None, Option(metavar="NAME", help="One for both sides, or one for each.")
    ] = None,
    limit: Annotated[int, Option(metavar="N", help="Take the run's first N images.")] = 100,
    device: Device = None,
    batch_size: BatchSize = None,
    format: Annotated[Literal["table", "json"], Option(case_sensitive=False)] = "table",
) -> None:
    """Compare two back ends or precisions on a run's images. Exits with 1 if they disagree."""
    from cogo_runtime import compiling
    from cogo_runtime.report.parity_table import describe_parity

    result = compiling.parity(
        run,
        target,
        backend or "auto",
        limit=limit,
        device=device or "auto",
        batch_size=batch_size or "auto",
    )
    as_json = json.dumps(asdict(result) | {"agree": result.agree}, indent=2)
    print(as_json if format == "json" else describe_parity(result))
    raise typer.Exit(0 if result.agree else DISAGREE)
