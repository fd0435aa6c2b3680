"""What a run's images are called outside it: <surrogate>/<attack>/<stem>.png."""

import logging
import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import PurePosixPath

import numpy as np

from cogo_engine.errors import CogoError
from cogo_runtime.run.manifest import Manifest
from cogo_runtime.run.store import RunStore

log = logging.getLogger("cogo")


@dataclass(frozen=True)
class StoredFolder:
    """One attack's images, or the clean ones that a surrogate's attacks started from."""

    path: str
    lasting_path: str
    """Always has the budget, which `path` gains only once the run has several."""
    key: str
    """The store's. Surrogates of one size share their clean images, and so this key."""
    is_clean: bool
    read: Callable[[int], np.ndarray]
    """The pixels of a shard."""


def image_folders(store: RunStore, manifest: Manifest) -> list[StoredFolder]:
    sets = store.finished_sets(manifest)
    if len(sets) < len(manifest.sets):
        log.warning("%d unfinished attacks are left out", len(manifest.sets) - len(sets))
    several_budgets = len({images.levels for images in manifest.sets}) > 1
    surrogates = _folder_names(list(manifest.surrogates))
    # The first name keeps an attack out of the clean images' folder.
    attacks = _folder_names(list(dict.fromkeys(["clean ", *(s.attack for s in manifest.sets)])))
    folders: dict[str, StoredFolder] = {}
    for images in sets:
        short = f"{surrogates[images.surrogate]}/{attacks[images.attack]}"
        lasting = f"{short}_eps{images.levels}"
        path = lasting if several_budgets else short
        read = partial(store.read_adversarial, manifest, images)
        folders[path] = StoredFolder(path, lasting, images.key, False, read)
        path = f"{surrogates[images.surrogate]}/clean"
        read = partial(store.read_clean, manifest, images)
        folders[path] = StoredFolder(path, path, manifest.clean_key_of(images), True, read)
    return list(folders.values())


def distinct(folders: list[StoredFolder]) -> list[StoredFolder]:
    """Without the folders that hold the same images as an earlier one."""
    first: dict[str, StoredFolder] = {}
    for folder in folders:
        first.setdefault(folder.key, folder)
    return list(first.values())


def png_names(names: list[str]) -> list[str]:
    paths = list(map(PurePosixPath, names))
    if any(path.is_absolute() or ".." in path.parts for path in paths):
        raise CogoError("The run names an image outside its data folder. Make the run again.")
    stems = [str(path.with_suffix("")) for path in paths]
    uses = Counter(each.casefold() for each in (*stems, *names))
    # a.jpg and a.png both keep their extension, or one would overwrite the other.
    return [
        f"{stem if uses[stem.casefold()] == 1 else name}.png"
        for name, stem in zip(names, stems, strict=True)
    ]


def _safe(name: str) -> str:
    return re.sub(r"[^\w.=,+-]+", "_", name).strip("._") or "model"


def _folder_names(names: list[str]) -> dict[str, str]:
    uses = Counter(_safe(name).casefold() for name in names)
    return {
        name: _safe(name) + ("" if uses[_safe(name).casefold()] == 1 else f"_{number}")
        for number, name in enumerate(names, 1)
    }
