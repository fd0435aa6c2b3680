"""Compares two runs' black-box success, image by image: the cost of a surrogate's precision.

    cogo run ... --precision fp32 --out exact
    cogo run ... --precision int8 --out fast
    python tools/compare_precisions.py exact fast

The runs need the same labelled images and targets.
"""

import argparse
from pathlib import Path

import numpy as np
from scipy.stats import ttest_rel

from cogo_runtime.run.store import RunStore


def shares(run: Path, targets: list[str]) -> dict[str, np.ndarray]:
    """By attack, each image's part of the mean success rate in percent; they average to it."""
    store = RunStore(run)
    manifest = store.read_manifest()
    labels = np.array(store.read_index(manifest)[1])

    def right(key: str) -> np.ndarray:
        keys = (manifest.targets[name].scores_key for name in targets)
        return np.stack([store.read_predictions(manifest, each, key) == labels for each in keys])

    found = {}
    for images in manifest.sets:
        if set(targets) <= set(images.targets):
            clean = right(manifest.clean_key_of(images))
            fooled = clean & ~right(images.key)
            found[images.attack] = 100 * (fooled / clean.mean(1, keepdims=True)).mean(0)
    return found


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("runs", type=Path, nargs=2)
    runs = parser.parse_args().runs
    targets = list(RunStore(runs[1]).read_manifest().targets)
    first, second = (shares(run, targets) for run in runs)
    print(f"| attack | {runs[0].name} | {runs[1].name} | difference (95% interval) |")
    for attack in filter(first.__contains__, second):
        before, after = first[attack], second[attack]
        low, high = ttest_rel(after, before).confidence_interval()
        print(
            f"| `{attack}` | {before.mean():.1f} | {after.mean():.1f} "
            f"| {(after - before).mean():+.1f} ({low:+.1f} to {high:+.1f}) |"
        )


if __name__ == "__main__":
    main()
