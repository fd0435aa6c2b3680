"""The demo's picture: clean image, adversarial image, difference and each target's answer."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from timm.data import ImageNetInfo

from cogo_engine.files import atomic_write
from cogo_runtime.run.store import RunStore

_CHANGED, _UNCHANGED = "#b2182b", "#444444"


def draw_comparison(
    store: RunStore, attacks: Sequence[str], captions: dict[str, str], path: Path
) -> None:
    """Draws the first shard's images. `captions` gives each target its short name."""
    manifest = store.read_manifest()
    sets = [next(each for each in manifest.sets if each.attack == name) for name in attacks]
    clean = store.read_clean(manifest, sets[0], 0)
    widths = [1, *[1, 1, 1.4] * len(sets)]
    figure = Figure(figsize=(2.2 * sum(widths), 2.2 * len(clean) + 0.8), layout="constrained")
    figure.suptitle(f"Attacks on {sets[0].surrogate}, eps {sets[0].levels}/255")
    grid = figure.subplots(len(clean), len(widths), squeeze=False, width_ratios=widths)
    for axes in grid.flat:
        axes.set_axis_off()
    _draw_column(grid[:, 0], "Clean", clean)
    for images, columns in zip(sets, np.split(grid.T[1:], len(sets)), strict=True):
        adversarial, gain = store.read_adversarial(manifest, images, 0), 127 // images.levels
        difference = (128 + gain * (adversarial.astype(int) - clean)).astype(np.uint8)
        name = f"{images.attack.partition(':')[0]}, {images.gradient_passes} passes"
        _draw_column(columns[0], name, adversarial)
        _draw_column(columns[1], f"Difference \N{MULTIPLICATION SIGN} {gain}", difference)
        columns[2][0].set_title("Each target's answer", loc="left", fontsize=11)
        for position, (target, caption) in enumerate(captions.items()):
            before, after = (
                store.read_predictions(manifest, manifest.targets[target].scores_key, key)
                for key in (manifest.clean_key_of(images), images.key)
            )
            assert before is not None
            assert after is not None
            height = 1 - (position + 0.15) / len(captions)
            for axes, first, second in zip(columns[2], before, after, strict=False):
                _write_answer(axes, height, caption, int(first), int(second))
    with atomic_write(path) as file:
        figure.savefig(file, format="png", dpi=110)


def _draw_column(column: np.ndarray, title: str, images: np.ndarray) -> None:
    column[0].set_title(title, loc="left", fontsize=11)
    for axes, pixels in zip(column, images, strict=True):
        axes.imshow(pixels.transpose(1, 2, 0))


def _write_answer(axes: Axes, height: float, target: str, before: int, after: int) -> None:
    describe = ImageNetInfo().index_to_description
    first, second = (describe(index).split(",")[0] for index in (before, after))
    changed = before != after
    axes.text(
        0, height, f"{target}: {'changed' if changed else 'unchanged'}", weight="bold", va="top"
    )
    answer = f"{first} \N{RIGHTWARDS ARROW} {second}" if changed else first
    axes.text(0, height - 0.09, answer, color=_CHANGED if changed else _UNCHANGED, va="top")
