"""The presets: one experiment for each of the paper's tables, and one for its Figure 5."""

import csv
from dataclasses import dataclass
from importlib import resources
from typing import Literal

from cogo_engine.errors import CogoError, suggestion

LEVELS = 8
IMAGES = 1000


@dataclass(frozen=True)
class Row:
    label: str
    attack: str
    surrogates: tuple[str, ...]
    """With several, each figure is the mean over them."""
    figures: dict[str, float]
    """From 0 to 1, by column: a model, a group of models, or `Average` for the groups' mean."""


@dataclass(frozen=True)
class Experiment:
    name: str
    title: str
    surrogates: tuple[str, ...]
    evidence: Literal["stated", "inferred", "guessed"]
    """How the surrogates are known. Inferred: a row's means equal those of a row of Table 1."""
    unpublished: tuple[str, ...] = ()
    """The attacks, where the paper gives no figures and so there is no data file."""

    def rows(self) -> list[Row]:
        if self.unpublished:
            return [Row(attack, attack, self.surrogates, {}) for attack in self.unpublished]
        table = resources.files(__package__) / "tables" / f"{self.name.removeprefix('paper-')}.csv"
        rows = []
        for cells in csv.DictReader(table.read_text(encoding="utf-8").splitlines()):
            label, attack = cells.pop("row"), cells.pop("attack")
            surrogates = (cells.pop("surrogate"),) if "surrogate" in cells else self.surrogates
            figures = {column: round(float(text) / 100, 4) for column, text in cells.items()}
            rows.append(Row(label, attack, surrogates, figures))
        return rows

    def attacks(self) -> dict[str, str]:
        """By row label."""
        return {row.label: row.attack for row in self.rows()}


_VIT, _CAIT, _VISFORMER, _DEIT = "ViT-B/16", "CaiT-S/24", "Visformer-S", "DeiT-B"

EXPERIMENTS = {
    experiment.name: experiment
    for experiment in (
        Experiment(
            "paper-table1", "Table 1: eight attacks", (_VISFORMER, _DEIT, _CAIT, _VIT), "stated"
        ),
        Experiment("paper-table2", "Table 2: CE and IS", (_VISFORMER, _DEIT), "inferred"),
        Experiment("paper-table3", "Table 3: the strength of CE", (_VIT,), "stated"),
        Experiment("paper-table4", "Table 4: the sites of IS", (_VISFORMER,), "inferred"),
        Experiment("paper-table5", "Table 5: channel pairs", (_VISFORMER,), "inferred"),
        Experiment("paper-table6", "Table 6: 50 channel pairs", (_VISFORMER,), "inferred"),
        Experiment("paper-table7", "Table 7: the thresholds of IS", (_VISFORMER,), "inferred"),
        Experiment("paper-table8", "Table 8: the distillation factor", (_DEIT,), "inferred"),
        Experiment("paper-table9", "Table 9: the step size", (_VIT,), "guessed"),
        Experiment(
            "paper-figure5",
            "Figure 5: the number of steps",
            (_VIT,),
            "guessed",
            unpublished=tuple(f"cogo:steps={steps}" for steps in (1, 5, 10, 15, 20)),
        ),
    )
}


def find_experiment(name: str) -> Experiment:
    if name not in EXPERIMENTS:
        raise CogoError(
            f"Unknown preset '{name}'.{suggestion(name, EXPERIMENTS)} See 'cogo list presets'."
        )
    return EXPERIMENTS[name]
