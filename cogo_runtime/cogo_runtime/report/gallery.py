"""A few of a run's images, clean and attacked, with each target's answer."""

import base64
import io
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from PIL import Image

from cogo_runtime.data.batches import OWN_SIZE
from cogo_runtime.data.sampling import spread
from cogo_runtime.report.cells import Row
from cogo_runtime.report.sweeps import find_sweeps
from cogo_runtime.run.manifest import Manifest
from cogo_runtime.run.store import RunStore

# These bound the page's size. Pictures are lossless and cropped, as JPEG or scaling would
# smooth away the very thing that they show.
_STRIPS, _STEP_SWEEPS, _ATTACKS, _IMAGES, _TILES, _SIDE = 5, 2, 6, 3, 24, 256


@dataclass(frozen=True)
class Answer:
    name: str
    success: bool


@dataclass(frozen=True)
class Tile:
    """One version of one image. Pictures are PNG files in base64."""

    title: str
    picture: str
    answers: dict[str, Answer]
    """By target."""
    difference: str | None = None
    gain: int = 1


@dataclass(frozen=True)
class Example:
    file: str
    label: str | None
    goal: str | None
    tiles: list[Tile]


@dataclass(frozen=True)
class Strip:
    title: str
    cropped: bool
    examples: list[Example]


def read_gallery(store: RunStore, manifest: Manifest, rows: list[Row]) -> list[Strip]:
    """The images are chosen by position, never by how the attacks did on them."""
    stored = [
        row
        for row in rows
        if all(store.has_images(k, 0) for k in (row.images.key, manifest.clean_key_of(row.images)))
    ]
    strips = list(_choose(manifest, stored))[:_STRIPS]
    if not strips:
        return []
    count = min(_IMAGES, max(1, _TILES // sum(len(shown) for _, shown in strips)))
    places = spread(range(manifest.data.shards()[0].stop), count)
    files, labels = store.read_index(manifest)
    goals = store.read_goals(manifest)
    describe = _class_names(manifest)

    def name(classes: np.ndarray | None, place: int) -> str | None:
        return None if classes is None else describe(int(classes[place]))

    gallery = []
    for title, shown in strips:
        tiles = _tiles(store, manifest, shown, places, describe)
        examples = [
            Example(files[place], name(labels, place), name(goals, place), tiles[place])
            for place in places
        ]
        size = manifest.surrogates[next(iter(shown.values())).images.surrogate].size
        gallery.append(Strip(title, size == OWN_SIZE or max(size) > _SIDE, examples))
    return gallery


def _choose(manifest: Manifest, rows: list[Row]) -> Iterator[tuple[str, dict[str, Row]]]:
    """Each strip's title, and its rows by theirs."""
    sweeps = [sweep for sweep in find_sweeps(rows) if sweep.parameter == "steps"][:_STEP_SWEEPS]
    for sweep in sweeps:
        shown = spread(list(sweep.rows.items()), _ATTACKS)
        title = f"Step counts of {sweep.label}, on {sweep.surrogate}"
        yield title, {f"steps={steps}": row for steps, row in shown}
    swept = {row for sweep in sweeps for row in sweep.rows.values()}
    for surrogate in manifest.surrogates:
        own = [row for row in rows if row.images.surrogate == surrogate and row not in swept]
        # Each method once, before any method twice.
        turns = {
            row: sum(earlier.method == row.method for earlier in own[:place])
            for place, row in enumerate(own)
        }
        chosen = sorted(own, key=turns.__getitem__)[:_ATTACKS]
        if chosen:
            part = f" ({len(chosen)} of {len(own)})" if len(chosen) < len(own) else ""
            titled = {
                f"{r.images.attack}, eps {r.images.levels}/255": r for r in own if r in chosen
            }
            yield f"Attacks on {surrogate}{part}", titled


def _tiles(
    store: RunStore,
    manifest: Manifest,
    rows: dict[str, Row],
    places: list[int],
    describe: Callable[[int], str],
) -> dict[int, list[Tile]]:
    clean = store.read_clean(manifest, next(iter(rows.values())).images, 0)
    before = {target: pair[0] for row in rows.values() for target, pair in row.answers.items()}
    tiles = {}
    for place in places:
        answers = {t: Answer(describe(int(each[place])), False) for t, each in before.items()}
        tiles[place] = [Tile("Clean", png_text(clean[place]), answers)]
    for title, row in rows.items():
        adversarial = store.read_adversarial(manifest, row.images, 0)
        gain = max(1, 127 // max(1, row.images.levels))
        for place in places:
            answers = {
                t: Answer(describe(int(after[place])), bool(row.outcomes[t].success[place]))
                for t, (_, after) in row.answers.items()
            }
            change = adversarial[place].astype(int) - clean[place]
            difference = (128 + gain * change).clip(0, 255).astype(np.uint8)
            tile = Tile(title, png_text(adversarial[place]), answers, png_text(difference), gain)
            tiles[place].append(tile)
    return tiles


def _class_names(manifest: Manifest) -> Callable[[int], str]:
    """A run stores no class names, so they are given only where the weights say ImageNet's."""
    models = " ".join([*manifest.surrogates, *manifest.targets])
    sizes = {surrogate.classes for surrogate in manifest.surrogates.values()}
    if sizes != {1000} or not re.search(r"[._]in1k\b", models):
        return "class {}".format
    from timm.data import ImageNetInfo  # imports PyTorch

    describe = ImageNetInfo().index_to_description
    return lambda index: (
        f"{describe(index).split(',')[0]} ({index})" if 0 <= index < 1000 else f"class {index}"
    )


def png_text(pixels: np.ndarray) -> str:
    top, left = (max(0, (side - _SIDE) // 2) for side in pixels.shape[1:])
    centre = pixels[:, top : top + _SIDE, left : left + _SIDE]
    encoded = io.BytesIO()
    Image.fromarray(centre.transpose(1, 2, 0)).save(encoded, "PNG")
    return base64.b64encode(encoded.getvalue()).decode()
