"""Compares Square Attack's success and speed with torchattacks', at equal queries.

    pip install --no-deps torchattacks==3.5.1
    python tools/compare_square.py DIR --model resnet18 --limit 48 --queries 300

DIR has images and a labels.csv. The peer runs on the PyTorch model, which is how it ships, and
on our compiled target.
"""

import argparse
from collections.abc import Callable
from pathlib import Path
from time import perf_counter

import numpy as np
import torch
import torchattacks
from scipy.stats import binomtest

from cogo_runtime.attacks.presets import build_attack
from cogo_runtime.attacks.square import search_squares
from cogo_runtime.data.image_set import FoundImages
from cogo_runtime.data.options import DataOptions
from cogo_runtime.models.spec import resolve_spec
from cogo_runtime.models.targets import open_target
from cogo_runtime.run.plan import SCORING_BATCH
from cogo_runtime.run.survey import classes_of

LEVELS, SIZE = 8, (224, 224)


class Counted:
    def __init__(self, score: Callable[[torch.Tensor], torch.Tensor]) -> None:
        self.score, self.queries = score, 0

    def __call__(self, pixels: torch.Tensor) -> torch.Tensor:
        self.queries += len(pixels)
        return self.score(pixels)


class AsModule(torch.nn.Module):
    def __init__(self, score: Counted) -> None:
        super().__init__()
        self.score = score
        self.tells_the_device = torch.nn.Parameter(torch.zeros(1))

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return self.score((images * 255).round().byte()).float()


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("--model", default="resnet18")
    parser.add_argument("--skip", type=int, default=0)
    parser.add_argument("--limit", type=int, default=48)
    parser.add_argument("--queries", type=int, default=300)
    arguments = parser.parse_args()

    compiled, eager = (
        open_target(resolve_spec(arguments.model), backend, "cpu") for backend in ("auto", "torch")
    )
    options = DataOptions(data=arguments.data, skip=arguments.skip, limit=arguments.limit)
    folder = FoundImages(options).labelled_for([classes_of(compiled, SIZE)])
    pixels, labels = torch.from_numpy(folder.load(slice(None), SIZE)), torch.tensor(folder.labels)
    right = compiled(pixels).argmax(1) == labels
    pixels, labels = pixels[right], labels[right]

    def ours(score: Counted) -> torch.Tensor:
        attack = build_attack(f"square:queries={arguments.queries}")
        return search_squares(attack, score, pixels, labels, LEVELS, 0, SCORING_BATCH["cpu"])

    def peer(score: Counted, seed: int) -> torch.Tensor:
        # It does not count its clean query, its stripes or its last check.
        attack = torchattacks.Square(
            AsModule(score), eps=LEVELS / 255, n_queries=arguments.queries - 2, seed=seed
        )
        return (attack(pixels / 255, labels) * 255).round().byte()

    contenders = {
        "ours, compiled": (ours, compiled),
        "torchattacks, PyTorch": (lambda score: peer(score, 0), eager),
        "torchattacks, compiled": (lambda score: peer(score, 1), compiled),
    }
    print(
        f"| of {len(pixels)} images | fooled | only it, only ours (p) | queries | s | ms a query |"
    )
    by_ours = None
    for name, (attack, target) in contenders.items():
        score, start = Counted(target), perf_counter()
        found = attack(score)
        seconds = perf_counter() - start
        fooled = (compiled(found).argmax(1) != labels).numpy()
        by_ours = fooled if by_ours is None else by_ours
        wins, losses = int(np.sum(fooled & ~by_ours)), int(np.sum(by_ours & ~fooled))
        chance = binomtest(wins, wins + losses).pvalue if wins + losses else 1
        print(
            f"| {name} | {fooled.sum()} | {wins}, {losses} ({chance:.2f}) | {score.queries:,} "
            f"| {seconds:.0f} | {1000 * seconds / score.queries:.1f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
