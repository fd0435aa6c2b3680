"""Plots mean black-box success against gradient passes, and prints the first attack's leads.

    python tools/plot_budgets.py RUN [RUN ...] docs/cogo-plus.png

The runs have one surrogate and one budget. Only the images and targets that all of them have
count. Attacks of the same method are joined by a line.
"""

import argparse
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from cogo_runtime import load_report
from cogo_runtime.report.statistics import Estimate, mean_rate, paired_difference
from cogo_runtime.report.wording import interval, percent
from cogo_runtime.run.manifest import AdversarialSet
from cogo_runtime.run.store import RunStore


@dataclass(frozen=True)
class Outcome:
    """The arrays are [target, image]."""

    images: AdversarialSet
    was_right: np.ndarray
    fooled: np.ndarray


def shared_outcomes(runs: list[Path]) -> Iterator[Outcome]:
    stores = [(store, store.read_manifest()) for store in map(RunStore, runs)]
    rows = [store.read_rows(manifest) for store, manifest in stores]
    shared = sorted(set.intersection(*({row.sha256 for row in each} for each in rows)))
    scored = (set(images.targets) for _, manifest in stores for images in manifest.sets)
    white_box = {cell.target for run in runs for cell in load_report(run).cells if cell.white_box}
    targets = sorted(set.intersection(*scored) - white_box)
    for (store, manifest), own in zip(stores, rows, strict=True):
        places = {row.sha256: place for place, row in enumerate(own)}
        chosen, labels = [places[each] for each in shared], np.array([row.label for row in own])
        keys = [manifest.targets[name].scores_key for name in targets]
        for images in manifest.sets:
            clean, attacked = (
                np.stack([store.read_predictions(manifest, key, shown) == labels for key in keys])
                for shown in (manifest.clean_key_of(images), images.key)
            )
            yield Outcome(images, clean[:, chosen], (clean & ~attacked)[:, chosen])


def described(estimate: Estimate) -> str:
    return f"{percent(estimate.value)} ({interval(estimate)})"


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("runs", type=Path, nargs="+")
    parser.add_argument("picture", type=Path)
    arguments = parser.parse_args()
    outcomes = [each for each in shared_outcomes(arguments.runs) if each.images.gradient_passes]
    ((surrogate, levels),) = {(each.images.surrogate, each.images.levels) for each in outcomes}
    first, points = outcomes[0], defaultdict(list)
    print("| attack | passes | mean | the first's lead |")
    for each in outcomes:
        attack, passes = each.images.attack, each.images.gradient_passes
        mean = mean_rate(each.fooled, each.was_right)
        lead = paired_difference(first.fooled, each.fooled, first.was_right & each.was_right)
        points[attack.partition(":")[0]].append((passes, *mean))
        print(f"| `{attack}` | {passes} | {described(mean)} | {described(lead)} |")

    figure = Figure(figsize=(6.4, 4), layout="constrained")
    axes = figure.subplots()
    for place, (method, own) in enumerate(points.items()):
        cost, rate, low, high = np.array(sorted(own)).T
        aside = 1.05**place  # so that intervals at one cost do not hide each other
        errors = 100 * (rate - low), 100 * (high - rate)
        axes.errorbar(cost * aside, 100 * rate, errors, marker="o", capsize=3, label=method)
    axes.set(xscale="log", xlabel="Gradient passes for each image", ylim=(0, 100))
    axes.set_xticks(
        costs := sorted({each.images.gradient_passes for each in outcomes}), map(str, costs)
    )
    axes.minorticks_off()
    axes.set_ylabel("Mean success, % (95% interval)")
    axes.set_title(
        f"{surrogate.partition('.')[0]}, eps {levels}/255, {first.fooled.shape[1]} images"
    )
    axes.grid(axis="y", alpha=0.3)
    axes.legend(loc="lower center", ncols=len(points))
    figure.savefig(arguments.picture, dpi=110)


if __name__ == "__main__":
    main()
