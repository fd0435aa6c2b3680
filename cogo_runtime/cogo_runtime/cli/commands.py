"""The commands. Each imports its work when called, so that --help answers at once."""

import logging
import shlex
from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Argument, Option

from cogo_engine.errors import CogoError
from cogo_runtime.cli import compiling
from cogo_runtime.cli.adapt import adapt
from cogo_runtime.cli.analyze import analyze
from cogo_runtime.cli.bench import bench
from cogo_runtime.cli.gate import gate
from cogo_runtime.cli.inspect import inspect
from cogo_runtime.cli.run import run
from cogo_runtime.cli.shared import (
    TARGET_HELP,
    Backend,
    BatchSize,
    Device,
    Format,
    NoPreflight,
    RayAddress,
    Run,
    Workers,
    show,
)
from cogo_runtime.version import __version__

log = logging.getLogger("cogo")

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)

_FORMAT_OF_SUFFIX = {
    ".json": "json",
    ".csv": "csv",
    ".md": "markdown",
    ".txt": "table",
    ".tex": "latex",
    ".html": "html",
    ".htm": "html",
}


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
    show(result, "table")
    print(f"\nFour photographs show the method, not a rate to quote. Picture: {picture}")


app.command()(run)
app.command()(gate)


@app.command()
def score(
    run: Run,
    target: Annotated[
        list[str],
        Option(metavar="MODEL", help=f"{TARGET_HELP} A .csv file of predictions is imported."),
    ],
    name: Annotated[
        str | None, Option("--name", metavar="NAME", help="What reports call a single --target.")
    ] = None,
    device: Device = None,
    backend: Backend = None,
    batch_size: BatchSize = None,
    workers: Workers = None,
    ray_address: RayAddress = None,
    no_preflight: NoPreflight = False,
    format: Format = None,
) -> None:
    """Score a run's stored images on more targets, or import predictions made elsewhere."""
    if name is not None and (len(target) > 1 or not name.strip()):
        raise CogoError("--name takes a name for one --target. Score each in its own command.")
    from cogo_runtime import api

    result = api.score(
        run,
        {name: target[0]} if name else target,
        device=device or "auto",
        backend=backend or "auto",
        batch_size=batch_size or "auto",
        workers=workers,
        ray_address=ray_address,
        preflight=not no_preflight,
    )
    show(result, format or "table")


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
    show(result, chosen, output)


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


@app.command()
def bundle(
    run: Run,
    target: Annotated[list[str], Option(metavar="MODEL", help="One .onnx file, or its .toml.")],
    out: Annotated[Path, Option(metavar="DIR", help="A new or empty folder.")],
) -> None:
    """Write a run's images as a target's input tensors, for cogo-replay."""
    if len(target) > 1:
        raise CogoError("A bundle is for one --target. Make one for each, in its own --out.")
    from cogo_runtime import api

    model = api.bundle(run, target[0], out)
    print(out)
    command = shlex.join(["cogo-replay", str(model), str(out), "--out", "predictions.csv"])
    log.info("Copy it and the model to the device, and run: %s", command)


app.add_typer(compiling.export, name="export")
app.command("compile")(compiling.compile_file)
app.command()(compiling.parity)
app.command()(inspect)
app.command()(analyze)
app.command()(adapt)
app.command()(bench)


@app.command("list")
def list_choices(
    what: Annotated[
        Literal["attacks", "architectures", "presets"] | None, Argument(case_sensitive=False)
    ] = None,
) -> None:
    """List the attacks, architectures and presets."""
    from cogo_runtime.cli.listings import architectures, attacks
    from cogo_runtime.cli.plans import presets

    listings = {"attacks": attacks, "architectures": architectures, "presets": presets}
    print("\n\n".join(listings[name]() for name in ([what] if what else listings)))


@app.command()
def doctor() -> None:
    """Show devices, back ends and versions, and how to mend each gap."""
    from cogo_runtime.cli.doctor import diagnose

    print(diagnose())
