"""The paper's figures beside those of a run made with a preset."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import groupby, product
from statistics import fmean
from typing import TYPE_CHECKING

from cogo_runtime.paper.experiments import IMAGES, LEVELS, Row, find_experiment
from cogo_runtime.paper.models import MODELS
from cogo_runtime.run.manifest import Manifest, PresetRecord

if TYPE_CHECKING:
    from cogo_runtime.report.results import Cell


@dataclass(frozen=True)
class Published:
    """One figure of one of the paper's tables. Models have the paper's names."""

    table: str
    surrogate: str
    row: str
    column: str
    paper: float | None
    """None for an attack that the user added."""
    ours: float | None
    """`asr_all`, the paper's Eq. 14. None where it was skipped or is unfinished."""
    like_for_like: bool
    """False where a model was replaced, skipped or guessed, or a setting differs."""


def published_figures(manifest: Manifest, cells: "list[Cell]") -> list[Published]:
    figures = []
    for record in manifest.presets:
        experiment = find_experiment(record.name)
        changed = {*record.replaced, *record.skipped}
        comparable = manifest.data.label_file is not None and experiment.evidence != "guessed"
        added = _added_attacks(manifest, record)
        for levels, row in product(record.levels, _with_rows_for(added, experiment.rows())):
            title = experiment.title + ("" if levels == LEVELS else f" (ours at eps {levels}/255)")
            attack = row.label if row.label in added else record.attacks[row.label]
            found = {
                (cell.surrogate, cell.target): cell
                for cell in cells
                if (cell.attack, cell.eps_levels) == (attack, levels)
            }
            for column, figure in row.figures.items():
                paper = None if row.label in added else figure
                models = {*row.surrogates, *(m for group in _groups(column) for m in group)}
                alike = comparable and levels == LEVELS and not models & changed
                ours = _ours(record, row, column, found)
                surrogate = " and ".join(row.surrogates)
                figures.append(Published(title, surrogate, row.label, column, paper, ours, alike))
    return figures


def _added_attacks(manifest: Manifest, record: PresetRecord) -> list[str]:
    of_presets = {attack for each in manifest.presets for attack in each.attacks.values()}
    made = (s.attack for s in manifest.sets if s.surrogate in record.surrogates.values())
    return [a for a in dict.fromkeys(made) if a not in of_presets and a not in record.attacks]


def _with_rows_for(attacks: list[str], rows: list[Row]) -> Iterator[Row]:
    """Each surrogate's rows, then one more with the same columns for each attack."""
    for _, group in groupby(rows, lambda row: row.surrogates):
        own = list(group)
        yield from (*own, *(replace(own[0], label=attack, attack=attack) for attack in attacks))


def _groups(column: str) -> list[list[str]]:
    """A column's figure is the mean of the means over these groups of targets."""
    if column in MODELS:
        return [[column]]
    groups = dict.fromkeys(m.group for m in MODELS.values() if column in (m.group, "Average"))
    return [[name for name, model in MODELS.items() if model.group == group] for group in groups]


def _ours(
    record: PresetRecord, row: Row, column: str, found: "dict[tuple[str, str], Cell]"
) -> float | None:
    means = []
    surrogates = [record.surrogates[name] for name in row.surrogates if name in record.surrogates]
    for surrogate, group in product(surrogates, _groups(column)):
        # A set, so that a model that replaces two of the paper's counts once.
        pairs = {(surrogate, record.targets[name]) for name in group if name in record.targets}
        if not pairs <= found.keys():
            return None
        rates = [found[p].asr_all for p in pairs if column in MODELS or not found[p].white_box]
        if not rates:
            return None
        means.append(fmean(rates))
    return fmean(means) if means else None


def replacement_notes(manifest: Manifest) -> list[str]:
    """Every way in which the run is known to differ from the paper's experiment."""
    notes = []
    for record in manifest.presets:
        experiment = find_experiment(record.name)
        differences = [f"{name} is replaced by {model}." for name, model in record.replaced.items()]
        if record.skipped:
            differences.append(f"skipped {', '.join(record.skipped)}.")
        if budgets := [f"{levels}/255" for levels in record.levels if levels != LEVELS]:
            differences.append(f"run at eps {', '.join(budgets)}; the paper's is {LEVELS}/255.")
        if experiment.evidence != "stated":
            differences.append(
                f"the paper names no surrogate; the use of {' and '.join(experiment.surrogates)} "
                + ("is a guess." if experiment.evidence == "guessed" else "is inferred.")
            )
        if ports := [n for n in record.targets if MODELS[n].ported and n not in record.replaced]:
            differences.append(
                f"timm's ports stand for the paper's TensorFlow models: {', '.join(ports)}."
            )
        notes += [f"{record.name}: {difference}" for difference in differences]
    if manifest.presets:
        kind = "labelled" if manifest.data.label_file else "unlabelled"
        notes.append(
            f"The paper's figures are for {IMAGES:,} labelled ImageNet validation images, and "
            f"this run's for {manifest.data.images:,} {kind} images."
        )
    return notes
