"""The demo's picture: clean image, adversarial image, difference and each target's answer."""

from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from timm.data import ImageNetInfo

from cogo_engine.files import atomic_write
from cogo_runtime.run.store import RunStore

_CHANGED, _UNCHANGED = "#b2182b", "#444444"


def draw_comparison(store: RunStore, attack: str, captions: dict[str, str], path: Path) -> None:
    """Draws the first shard's images. `captions` gives each target its short name."""
    manifest = store.read_manifest()
    images = next(each for each in manifest.sets if each.attack == attack)
    clean = store.read_clean(manifest, images, 0)
    adversarial = store.read_adversarial(manifest, images, 0)
    gain = 127 // images.levels
    difference = (128 + gain * (adversarial.astype(int) - clean)).astype(np.uint8)
    answers = {
        caption: [
            store.read_predictions(manifest, manifest.targets[target].scores_key, key)
            for key in (manifest.clean_key_of(images), images.key)
        ]
        for target, caption in captions.items()
    }

    figure = Figure(figsize=(11, 2.4 * len(clean) + 0.7), layout="constrained")
    figure.suptitle(f"{attack.upper()} on {images.surrogate}, eps {images.levels}/255")
    grid = figure.subplots(len(clean), 4, squeeze=False, width_ratios=[1, 1, 1, 1.5])
    titles = (
        "Clean",
        "Adversarial",
        f"Difference \N{MULTIPLICATION SIGN} {gain}",
        "Each target's answer",
    )
    for axes, title in zip(grid[0], titles, strict=True):
        axes.set_title(title, loc="left", fontsize=11)
    for index, row in enumerate(grid):
        for axes, pixels in zip(row, (clean, adversarial, difference), strict=False):
            axes.imshow(pixels[index].transpose(1, 2, 0))
        for axes in row:
            axes.set_axis_off()
        for position, (caption, (before, after)) in enumerate(answers.items()):
            assert before is not None
            assert after is not None
            height = 1 - (position + 0.15) / len(answers)
            _write_answer(row[3], height, caption, int(before[index]), int(after[index]))
    with atomic_write(path) as file:
        figure.savefig(file, format="png", dpi=110)


def _write_answer(axes: Axes, height: float, target: str, before: int, after: int) -> None:
    describe = ImageNetInfo().index_to_description
    first, second = (describe(index).split(",")[0] for index in (before, after))
    changed = before != after
    axes.text(
        0, height, f"{target}: {'changed' if changed else 'unchanged'}", weight="bold", va="top"
    )
    answer = f"{first} \N{RIGHTWARDS ARROW} {second}" if changed else first
    axes.text(0, height - 0.09, answer, color=_CHANGED if changed else _UNCHANGED, va="top")
