"""Plots a run's mean black-box success against its attacks' gradient passes.

    python tools/plot_budgets.py RUN docs/cogo-plus.png

The run has one surrogate and one budget. Attacks of the same method are joined by a line.
"""

import argparse
from collections import defaultdict
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from cogo_runtime import load_report


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("run", type=Path)
    parser.add_argument("picture", type=Path)
    arguments = parser.parse_args()
    report = load_report(arguments.run)
    (levels,) = {mean.eps_levels for mean in report.means}
    (surrogate,) = {mean.surrogate for mean in report.means}
    passes = {images.attack: images.gradient_passes for images in report.run.sets}
    points = defaultdict(list)
    for mean in report.means:
        if passes[mean.attack]:
            point = passes[mean.attack], mean.asr, mean.asr_low, mean.asr_high
            points[mean.attack.partition(":")[0]].append(point)

    figure = Figure(figsize=(6.4, 4), layout="constrained")
    axes = figure.subplots()
    for place, (method, own) in enumerate(points.items()):
        cost, rate, low, high = np.array(sorted(own)).T
        aside = 1.05**place  # so that intervals at one cost do not hide each other
        errors = 100 * (rate - low), 100 * (high - rate)
        axes.errorbar(cost * aside, 100 * rate, errors, marker="o", capsize=3, label=method)
    axes.set(xscale="log", xlabel="Gradient passes for each image", ylim=(0, 100))
    axes.set_xticks(costs := sorted(set(passes.values()) - {0}), map(str, costs))
    axes.minorticks_off()
    axes.set_ylabel("Mean success, % (95% interval)")
    axes.set_title(
        f"{surrogate.partition('.')[0]}, eps {levels}/255, {report.run.data.images} images"
    )
    axes.grid(axis="y", alpha=0.3)
    axes.legend(loc="lower center", ncols=len(points))
    figure.savefig(arguments.picture, dpi=110)


if __name__ == "__main__":
    main()
