"""A folder of images, labelled or not."""

import logging
import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np

from cogo_engine.errors import CogoError
from cogo_engine.hashing import hash_file
from cogo_runtime.data.images import IMAGE_SUFFIXES, load_image, stored_size
from cogo_runtime.data.labels import read_labels

log = logging.getLogger("cogo")

MAX_IMAGES = 2_000_000


@dataclass(frozen=True)
class ImageFolder:
    root: Path
    names: list[str]
    hashes: list[str]
    labels: list[int] | None
    label_file: Path | None
    common_size: tuple[int, int] | None
    others: list[str]
    """Every image in the folder, with those that were skipped or are over the limit."""

    def load(self, part: slice, size: tuple[int, int]) -> np.ndarray:
        with ThreadPoolExecutor(min(os.cpu_count() or 1, 8)) as pool:
            images = pool.map(lambda name: load_image(self.root / name, size), self.names[part])
            return np.stack(list(images))

    def check_labels(self, classes: int, model: str) -> None:
        for name, label in zip(self.names, self.labels or (), strict=False):
            if label >= classes:
                raise CogoError(
                    f"{self.label_file}: '{name}' has label {label}, but {model} has classes 0 to "
                    f"{classes - 1}. Labels count from 0; if yours start at 1, subtract 1 from all."
                )


def find_images(root: Path) -> list[str]:
    """Paths from `root`, in order."""
    if not root.is_dir():
        cause = "not a folder" if root.exists() else "no such folder"
        raise CogoError(f"{root}: {cause}. Point --data at a folder of images.")
    found = sorted(islice(_image_names(root), MAX_IMAGES + 1))
    if len(found) > MAX_IMAGES:
        raise CogoError(f"{root}: over {MAX_IMAGES:,} images. Point --data at a smaller folder.")
    if not found:
        raise CogoError(f"{root}: no images in it. Point --data at a folder of PNG or JPEG files.")
    return found


def open_folder(
    root: Path, label_file: Path | None = None, skip: int = 0, limit: int | None = None
) -> ImageFolder:
    found = find_images(root)
    names = found[skip:][:limit]
    if not names:
        raise CogoError(f"{root}: --skip {skip} leaves none of its {len(found)} images. Lower it.")
    if limit and len(names) < limit:
        log.warning("--limit is %d, but only %d images are there", limit, len(names))

    label_file = label_file or next(root.glob("[Ll][Aa][Bb][Ee][Ll][Ss].[Cc][Ss][Vv]"), None)
    labels = read_labels(label_file, names, others=found) if label_file else None
    if labels is None:
        log.warning(
            "There is no labels.csv, so each model's clean prediction is the reference%s",
            "; folder names are not read as labels" if any("/" in name for name in names) else "",
        )
    for name in names:
        if any("\ud800" <= each <= "\udfff" for each in name):
            raise CogoError(f"{root}: the file name {name!a} is not valid Unicode. Rename it.")
    sizes = {stored_size(root / name) for name in names}
    common_size = sizes.pop() if len(sizes) == 1 else None
    hashes = [hash_file(root / name) for name in names]
    return ImageFolder(root, names, hashes, labels, label_file, common_size, found)


def _image_names(root: Path) -> Iterator[str]:
    def fail(error: OSError) -> None:
        raise error

    visited = set()
    for folder, subfolders, files in os.walk(root, onerror=fail, followlinks=True):
        visited.add(Path(folder).resolve())
        subfolders[:] = [
            name
            for name in sorted(subfolders)
            if not name.startswith(".") and Path(folder, name).resolve() not in visited
        ]
        for name in files:
            if not name.startswith(".") and Path(name).suffix.lower() in IMAGE_SUFFIXES:
                yield Path(folder, name).relative_to(root).as_posix()
