"""The commands. Each imports its work when called, so that --help answers at once."""

import logging
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer
from typer import Argument, Option

from cogo_engine.errors import CogoError
from cogo_runtime.version import __version__

if TYPE_CHECKING:
    from cogo_runtime.report.results import Report

log = logging.getLogger("cogo")

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)

_TARGET_HELP = "A model to fool: a timm name, a checkpoint, an .onnx file or a .toml. Repeats."
_FORMAT_OF_SUFFIX = {".json": "json", ".csv": "csv", ".md": "markdown", ".txt": "table"}

Run = Annotated[Path, Argument(metavar="RUN", help="The run's folder.")]
Device = Annotated[str | None, Option(metavar="NAME", help="auto (default), cpu, cuda or cuda:N.")]
Backend = Annotated[
    str | None,
    Option(metavar="NAME", help="What scores the targets: auto (default), onnxruntime or torch."),
]
BatchSize = Annotated[
    str | None, Option(metavar="N", help="Model inputs in one pass, or auto (default).")
]
Format = Annotated[
    Literal["table", "json", "csv", "markdown"] | None,
    Option(case_sensitive=False, help="The report's format. Default: table."),
]


def _print_version(asked: bool) -> None:
    if asked:
        print(f"cogo-runtime {__version__}")
        raise typer.Exit


@app.callback()
def overview(
    version: Annotated[
        bool, Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Measure how well adversarial images made on a Vision Transformer fool other classifiers.

    Start with 'cogo demo'.
    """


@app.command()
def demo(
    out: Annotated[
        Path, Option(metavar="DIR", help="The folder for the run and its picture.")
    ] = Path("cogo-demo"),
    device: Device = None,
) -> None:
    """Attack four sample photographs and draw the result."""
    log.info("The first demo downloads 580 MB of weights and exports four targets to ONNX.")
    from cogo_runtime.demo.job import run_demo

    result, picture = run_demo(out, device or "auto")
    _show(result, "table")
    print(f"\nFour photographs show the method, not a rate to quote. Picture: {picture}")


@app.command()
def run(
    experiment: Annotated[
        Path | None,
        Argument(metavar="[FILE.toml]", help="These options, from a file. Options override it."),
    ] = None,
    data: Annotated[Path | None, Option(metavar="DIR", help="The folder of images.")] = None,
    labels: Annotated[
        Path | None, Option(metavar="FILE", help="A filename,label CSV. Default: DIR/labels.csv.")
    ] = None,
    surrogate: Annotated[
        list[str] | None,
        Option(metavar="MODEL", help="The ViT to attack: a timm name or a checkpoint. Repeats."),
    ] = None,
    attack: Annotated[
        list[str] | None,
        Option(metavar="NAME[:KEY=VALUE,...]", help="Default: cogo. Repeats."),
    ] = None,
    target: Annotated[list[str] | None, Option(metavar="MODEL", help=_TARGET_HELP)] = None,
    eps: Annotated[
        list[str] | None,
        Option(metavar="BUDGET", help="The largest pixel change. Default: 8/255. Repeats."),
    ] = None,
    limit: Annotated[int | None, Option(metavar="N", help="Take N images, by name.")] = None,
    skip: Annotated[int | None, Option(metavar="N", help="Leave out the first N images.")] = None,
    seed: Annotated[int | None, Option(metavar="N", help="Default: 0.")] = None,
    out: Annotated[Path | None, Option(metavar="RUN", help="The folder for the run.")] = None,
    device: Device = None,
    precision: Annotated[
        str | None,
        Option(metavar="NAME", help="The surrogate's: auto (default), fp32, bf16 or fp16."),
    ] = None,
    backend: Backend = None,
    batch_size: BatchSize = None,
    format: Format = None,
) -> None:
    """Make adversarial images and score them. Repeat it to resume."""
    typed = {
        "data": data,
        "labels": labels,
        "surrogate": surrogate,
        "attack": attack,
        "target": target,
        "eps": eps,
        "limit": limit,
        "skip": skip,
        "seed": seed,
        "out": out,
        "device": device,
        "precision": precision,
        "backend": backend,
        "batch_size": batch_size,
    }
    given = {key: value for key, value in typed.items() if value not in (None, [])}
    required = ("data", "surrogate", "target", "out")
    if not experiment and (missing := [f"--{key}" for key in required if key not in given]):
        raise CogoError(f"'cogo run' needs {', '.join(missing)}. See 'cogo run --help'.")

    from cogo_runtime.report.results import load_report
    from cogo_runtime.run.execute import execute_run
    from cogo_runtime.run.options import CommandOptions, read_experiment

    from_file = read_experiment(experiment) if experiment else {}
    options = CommandOptions.from_options(from_file | given, str(experiment or "Options"))
    execute_run(options, options.surrogate, options.target, show_progress=True)
    _show(load_report(options.out), format or "table")


@app.command()
def score(
    run: Run,
    target: Annotated[list[str], Option(metavar="MODEL", help=_TARGET_HELP)],
    device: Device = None,
    backend: Backend = None,
    batch_size: BatchSize = None,
    format: Format = None,
) -> None:
    """Score a run's stored images on more targets."""
    from cogo_runtime import api

    result = api.score(
        run,
        target,
        device=device or "auto",
        backend=backend or "auto",
        batch_size=batch_size or "auto",
    )
    _show(result, format or "table")


@app.command()
def report(
    run: Run,
    format: Format = None,
    output: Annotated[
        Path | None,
        Option(metavar="FILE", help="Write here. Without --format, its extension decides."),
    ] = None,
) -> None:
    """Print a run's success rates."""
    from cogo_runtime.report.results import load_report

    chosen = format or (_FORMAT_OF_SUFFIX.get(output.suffix.lower()) if output else "table")
    if chosen is None:
        raise CogoError(f"{output}: its extension names no format. Add --format.")
    result = load_report(run)
    inputs = (run / "run.json", result.run.data.label_file)
    if output and output.resolve() in (Path(path).resolve() for path in inputs if path):
        raise CogoError(f"{output} is the run's record or its labels. Choose another --output.")
    _show(result, chosen, output)


@app.command()
def images(
    run: Run,
    out: Annotated[Path, Option(metavar="DIR", help="Gets <surrogate>/<attack>/<stem>.png.")],
    clean: Annotated[
        bool, Option("--clean", help="Also write the clean images, at the attack's size.")
    ] = False,
) -> None:
    """Write a run's adversarial images as PNG files."""
    from cogo_runtime.report.png_export import export_images

    print(*export_images(run, out, clean), sep="\n")


@app.command("list")
def list_choices(
    what: Annotated[
        Literal["attacks", "architectures", "presets"] | None, Argument(case_sensitive=False)
    ] = None,
) -> None:
    """List the attacks and the models that they work on."""
    from cogo_runtime.cli.listings import LISTINGS

    print("\n\n".join(LISTINGS[name]() for name in ([what] if what else LISTINGS)))


@app.command()
def doctor() -> None:
    """Show devices, back ends and versions, and how to mend each gap."""
    from cogo_runtime.cli.doctor import diagnose

    print(diagnose())


def _show(result: "Report", format: str, output: Path | None = None) -> None:
    text = result.render(format)
    if output:
        output.parent.mkdir(parents=True, exist_ok=True)
        output.write_text(text, encoding="utf-8")
    else:
        sys.stdout.write(text)
    if format == "csv":  # it has no place for them
        for note in result.notes:
            log.warning("%s", note)
