"""The models of one experiment, once a user has skipped or replaced some."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from cogo_engine.errors import CogoError
from cogo_runtime.paper.experiments import Experiment
from cogo_runtime.paper.models import MODELS


@dataclass(frozen=True)
class Lineup:
    """Keys are the paper's names for its models."""

    experiment: Experiment
    targets: dict[str, str]
    replaced: dict[str, str]
    skipped: list[str]
    without_file: list[str]
    """Those that timm has no weights for, and that were neither replaced nor skipped."""

    @property
    def surrogates(self) -> dict[str, str]:
        return {n: self.targets[n] for n in self.experiment.surrogates if n in self.targets}


def choose_lineup(
    experiment: Experiment, skip: Sequence[str], replace: Mapping[str, str]
) -> Lineup:
    named = [_paper_name(text) for text in (*skip, *replace)]
    if twice := next((name for name in named if named.count(name) > 1), None):
        raise CogoError(f"{twice} is skipped or replaced more than once. Name it once.")
    skipped = [name for name in MODELS if name in named[: len(skip)]]
    replaced = {_paper_name(text): model for text, model in replace.items()}
    for name, model in replaced.items():
        if model == MODELS[name].weights:
            raise CogoError(f"{name} is {model} already. Remove that --replace.")
    if set(experiment.surrogates) <= set(skipped):
        raise CogoError(
            f"Skipping {' and '.join(experiment.surrogates)} leaves {experiment.name} no "
            f"surrogate. Use --replace {experiment.surrogates[0]}=MODEL instead."
        )
    chosen = {n: replaced.get(n, m.weights) for n, m in MODELS.items() if n not in skipped}
    targets = {name: model for name, model in chosen.items() if model}
    return Lineup(experiment, targets, replaced, skipped, [n for n in chosen if n not in targets])


def _paper_name(text: str) -> str:
    """Takes the paper's name or timm's, whatever the case and punctuation."""
    for name, model in MODELS.items():
        spellings = (name, model.weights or name, (model.weights or name).partition(".")[0])
        if _plain(text) in map(_plain, spellings):
            return name
    raise CogoError(f"The paper has no model '{text}'. Choose from {', '.join(MODELS)}.")


def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name).lower()
