"""The text of `cogo list presets` and `cogo run --dry-run`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from cogo_runtime.paper.experiments import EXPERIMENTS
from cogo_runtime.paper.models import MODELS

if TYPE_CHECKING:
    from cogo_runtime.run.dry_run import DryRun, PlannedCell


def presets() -> str:
    experiments = [
        (
            name,
            experiment.title,
            str(len(experiment.attacks())),
            ", ".join(experiment.surrogates)
            + ("" if experiment.evidence == "stated" else f" ({experiment.evidence})"),
        )
        for name, experiment in EXPERIMENTS.items()
    ]
    models = [
        (name, model.weights or "none in timm: needs a local file", "a port" * model.ported)
        for name, model in MODELS.items()
    ]
    return "\n\n".join(
        [
            "Presets, for 'cogo run --preset NAME':",
            _columns([("name", "experiment", "attacks", "surrogates"), *experiments]),
            "Their targets, by the names that --replace and --skip-model take:",
            _columns([("name", "weights", ""), *models]),
        ]
    )


def describe_dry_run(plan: "DryRun") -> str:
    sets: dict[tuple[str, str, int], list[PlannedCell]] = {}
    for cell in plan.cells:
        sets.setdefault((cell.surrogate, cell.attack, cell.eps_levels), []).append(cell)
    rows = [
        (
            surrogate,
            attack,
            f"{levels}/255",
            f"up to {cells[0].queries} queries"
            if cells[0].queries
            else str(cells[0].gradient_passes),
            str(cells[0].images_to_attack),
            f"{sum(cell.images_to_score > 0 for cell in cells)} of {len(cells)}",
        )
        for (surrogate, attack, levels), cells in sets.items()
    ]
    header = ("surrogate", "attack", "eps", "passes", "images to attack", "targets to score")
    targets = list(dict.fromkeys(cell.target for cell in plan.cells))
    total = plan.attack_seconds + plan.scoring_seconds
    parts = [
        f"Cells: {len(plan.cells)}, one for each row and target. Images: {plan.images}.",
        _columns([header, *rows]),
        _listed("Targets:", targets),
        _listed("Weights to download (timed with random ones):", plan.to_download),
        _listed("Not in timm; the run needs --replace or --skip-model for:", plan.without_file),
        f"Estimated time: {_duration(total)} (attacking {_duration(plan.attack_seconds)}, "
        f"scoring {_duration(plan.scoring_seconds)}), without downloads and ONNX exports.",
    ]
    return "\n\n".join(filter(None, parts))


def _listed(title: str, names: list[str]) -> str:
    return "\n  ".join([title, *names]) if names else ""


def _duration(seconds: float) -> str:
    for unit, length in (("days", 86_400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:.1f} {unit}"
    return f"{seconds:.0f} s"


def _columns(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
