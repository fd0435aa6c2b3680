"""`cogo run`."""

import json
from dataclasses import asdict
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
from cogo_runtime.cli.shared import (
    TARGET_HELP,
    Backend,
    BatchSize,
    Compile,
    Device,
    Format,
    NoPreflight,
    RayAddress,
    Resolution,
    Workers,
    show,
)


def run(
    experiment: Annotated[
        Path | None,
        Argument(metavar="[FILE.toml]", help="These options, from a file. Options override it."),
    ] = None,
    data: Annotated[Path | None, Option(metavar="PATH", help=DATA_HELP)] = None,
    labels: Labels = None,
    label_base: LabelBase = None,
    class_names: ClassNames = None,
    no_labels: NoLabels = False,
    skip_unreadable: SkipUnreadable = False,
    surrogate: Annotated[
        list[str] | None,
        Option(metavar="MODEL", help="The model to attack, or A+B for an ensemble. Repeats."),
    ] = None,
    attack: Annotated[
        list[str] | None,
        Option(metavar="NAME[:KEY=VALUE,...]", help="Default: cogo. Repeats."),
    ] = None,
    target: Annotated[list[str] | None, Option(metavar="MODEL", help=TARGET_HELP)] = None,
    eps: Annotated[
        list[str] | None,
        Option(metavar="BUDGET", help="The largest pixel change. Default: 8/255. Repeats."),
    ] = None,
    sweep: Annotated[
        list[str] | None,
        Option(metavar="KEY=V1,V2,...", help="Vary a parameter of the attacks. Repeats."),
    ] = None,
    resolution: Resolution = None,
    targeted: Annotated[
        bool,
        Option("--targeted", help="Aim at the label file's targeted_label, or at a drawn class."),
    ] = False,
    target_class: Annotated[
        int | None, Option(metavar="N", help="Aim every image at this class.")
    ] = None,
    preset: Annotated[
        str | None, Option(metavar="NAME", help="One of the paper's: see 'cogo list presets'.")
    ] = None,
    skip_model: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="Leave out one of the preset's models. Repeats."),
    ] = None,
    replace: Annotated[
        list[str] | None,
        Option(metavar="NAME=MODEL", help="Use MODEL for one of the preset's. Repeats."),
    ] = None,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Only list the cells, missing weights and estimated time.")
    ] = False,
    limit: Annotated[int | None, Option(metavar="N", help="Take N images, by name.")] = None,
    skip: Annotated[int | None, Option(metavar="N", help="Leave out the first N images.")] = None,
    seed: Annotated[int | None, Option(metavar="N", help="Default: 0.")] = None,
    out: Annotated[Path | None, Option(metavar="RUN", help="The folder for the run.")] = None,
    device: Device = None,
    precision: Annotated[
        str | None,
        Option(metavar="NAME", help="The surrogate's: auto (default), fp32, bf16, fp16 or int8."),
    ] = None,
    backend: Backend = None,
    batch_size: BatchSize = None,
    compile: Compile = None,
    workers: Workers = None,
    ray_address: RayAddress = None,
    shard: Annotated[
        str | None, Option(metavar="I/N", help="Do job I's part, of N jobs counted from 0.")
    ] = None,
    no_preflight: NoPreflight = False,
    format: Format = None,
) -> None:
    """Make adversarial images and score them. Repeat it to resume."""
    typed = {
        "data": data,
        "labels": labels,
        "label_base": label_base,
        "class_names": class_names,
        "no_labels": no_labels or None,
        "skip_unreadable": skip_unreadable or None,
        "surrogate": surrogate,
        "attack": attack,
        "target": target,
        "eps": eps,
        "sweep": sweep,
        "resolution": resolution,
        "targeted": targeted or None,
        "target_class": target_class,
        "preset": preset,
        "skip_model": skip_model,
        "replace": replace,
        "limit": limit,
        "skip": skip,
        "seed": seed,
        "out": out,
        "device": device,
        "precision": precision,
        "backend": backend,
        "batch_size": batch_size,
        "compile": compile,
        "workers": workers,
        "ray_address": ray_address,
        "shard": shard,
        "preflight": False if no_preflight else None,
    }
    given = {key: value for key, value in typed.items() if value not in (None, [])}
    required = ("data", "out") if preset else ("data", "surrogate", "target", "out")
    if not experiment and (missing := [f"--{key}" for key in required if key not in given]):
        raise CogoError(f"'cogo run' needs {', '.join(missing)}. See 'cogo run --help'.")
    if dry_run and format not in (None, "table", "json"):
        raise CogoError(f"--dry-run prints a table or JSON, not {format}. Change --format.")

    from cogo_runtime.cli.plans import describe_dry_run
    from cogo_runtime.report.results import load_report
    from cogo_runtime.run.dry_run import rehearse_run
    from cogo_runtime.run.execute import execute_run
    from cogo_runtime.run.experiment_file import read_experiment
    from cogo_runtime.run.options import CommandOptions

    from_file = read_experiment(experiment) if experiment else {}
    options = CommandOptions.from_options(from_file | given, str(experiment or "Options"))
    if dry_run:
        plan = rehearse_run(options, options.surrogate, options.target)
        print(json.dumps(asdict(plan), indent=2) if format == "json" else describe_dry_run(plan))
        return
    execute_run(options, options.surrogate, options.target, show_progress=True)
    show(load_report(options.out), format or "table")
