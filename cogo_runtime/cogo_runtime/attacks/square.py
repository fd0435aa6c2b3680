"""Square Attack (Andriushchenko et al., 2020), for L-infinity: it needs only a model's scores."""

import math
from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from cogo_engine.scores import class_leads
from cogo_runtime.attacks.method import Attack
from cogo_runtime.attacks.preset import Preset
from cogo_runtime.attacks.randomness import ImageRandomness
from cogo_runtime.settings import Number

Scores = Callable[[Tensor], Tensor]
"""uint8 images to one row of class scores each."""

# The square's area halves after each of these, in ten-thousandths of the budget.
_HALVINGS = (10, 50, 200, 500, 1000, 2000, 4000, 6000, 8000)
_REDRAWS = 10


@dataclass(frozen=True)
class SquareAttack(Attack):
    most_queries: int = 1000
    first_area: float = 0.8

    @property
    def queries(self) -> int:
        return self.most_queries


class Square(Preset):
    """Random search over squares, on each target's own scores. It takes no gradient."""

    method = "square"
    queries: Annotated[int, Field(ge=1, le=1_000_000)] = 1000
    area: Annotated[Number, Field(gt=0, le=1)] = 0.8

    def build(self) -> SquareAttack:
        return SquareAttack(self.name, steps=0, most_queries=self.queries, first_area=self.area)


def search_squares(
    attack: SquareAttack,
    score: Scores,
    images: Tensor,
    labels: Tensor | None,
    levels: int,
    seed: int,
    batch_size: int,
    on_queries: Callable[[int], object] = lambda queries: None,
    *,
    targeted: bool = False,
    grey: bool = False,
) -> Tensor:
    """Like `attack_images`. An image that the model already has wrong is left alone.

    For a `grey` model the channels move together, as they would otherwise partly cancel.
    """
    if levels == 0 or not len(images):
        return images.clone()
    clean = images.cpu().numpy()

    def ask(pixels: np.ndarray) -> np.ndarray:
        parts = torch.from_numpy(pixels).split(batch_size)
        return np.concatenate([score(part).cpu().numpy() for part in parts]).astype(np.float64)

    scores = ask(clean)
    classes = scores.argmax(1) if labels is None else labels.cpu().numpy()
    active = np.flatnonzero((scores.argmax(1) == classes) != targeted)
    on_queries(len(clean) + (len(clean) - len(active)) * (attack.queries - 1))
    generators = ImageRandomness(images, seed, torch.device("cpu")).numpy_generators("square")
    best, leads = clean.copy(), np.full(len(clean), np.inf)
    channels = 1 if grey else 3

    # In NumPy, since PyTorch's threads would spin on the cores that the target needs.
    for query in range(1, attack.queries):
        if not len(active):
            break
        side = _side(attack, query, clean.shape[2:])
        trials = best[active]
        for trial, index in zip(trials, active, strict=True):
            if query == 1:
                trial[:] = _shifted(
                    clean[index], levels, generators[index], channels, clean.shape[3]
                )
            else:
                _repaint(trial, clean[index], side, levels, generators[index], channels)
        scores = ask(trials)
        found = search_leads(scores, classes[active]) * (-1 if targeted else 1)
        succeeded = (scores.argmax(1) == classes[active]) == targeted
        # Equal counts too, or quantised scores would hold the search on their first plateau.
        kept = (found <= leads[active]) | succeeded
        best[active[kept]], leads[active[kept]] = trials[kept], found[kept]
        on_queries(len(active) + int(succeeded.sum()) * (attack.queries - 1 - query))
        active = active[~succeeded]
    return torch.from_numpy(best).to(images.device)


def _side(attack: SquareAttack, query: int, size: tuple[int, ...]) -> int:
    halvings = bisect_left(_HALVINGS, (query - 2) * 10_000 // attack.queries)
    side = round(math.sqrt(attack.first_area / 2**halvings * math.prod(size)))
    return min(max(side, 1), *size)


def _shifted(
    clean: np.ndarray, levels: int, generator: np.random.Generator, channels: int, columns: int
) -> np.ndarray:
    """By the whole budget, with a sign for each channel and each of `columns` stripes."""
    signs = generator.integers(2, size=(channels, 1, columns), dtype=np.int16) * 2 - 1
    return (clean + signs * np.int16(levels)).clip(0, 255).astype(np.uint8)


def _repaint(
    trial: np.ndarray,
    clean: np.ndarray,
    side: int,
    levels: int,
    generator: np.random.Generator,
    channels: int,
) -> None:
    top, left = (generator.integers(length - side + 1) for length in clean.shape[1:])
    window = np.s_[:, top : top + side, left : left + side]
    for _ in range(_REDRAWS):  # signs that the square already has would waste the query
        square = _shifted(clean[window], levels, generator, channels, 1)
        if not np.array_equal(square, trial[window]):
            break
    trial[window] = square


def search_leads(scores: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """What the search lowers. Probabilities saturate, so their leads are in logarithms."""
    are_probabilities = (scores.min(1) >= 0) & (np.abs(scores.sum(1) - 1) < 0.01)
    scores = np.where(are_probabilities[:, None], np.log(np.maximum(scores, 1e-45)), scores)
    return class_leads(scores, classes)
