"""Writes a run's images as PNG files."""

import csv
import io
import logging
import re
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path, PurePosixPath

import numpy as np
from PIL import Image

from cogo_engine.errors import CogoError
from cogo_engine.files import atomic_write
from cogo_engine.text import spreadsheet_text
from cogo_runtime.progress import progress_bar
from cogo_runtime.run.store import RunStore

log = logging.getLogger("cogo")


def export_images(run: Path, out: Path, with_clean: bool = False) -> list[Path]:
    """Writes out/<surrogate>/<attack>/<stem>.png and returns the folders."""
    store = RunStore(run)
    manifest = store.read_manifest()
    if out.resolve().is_relative_to(Path(manifest.data.folder).resolve()):
        raise CogoError(
            f"{out} is inside the run's data folder, where later runs would take these images "
            "for clean ones. Choose another --out."
        )
    sets = store.finished_sets(manifest)
    if len(sets) < len(manifest.sets):
        log.warning("%d unfinished attacks are left out", len(manifest.sets) - len(sets))
    names, labels = store.read_index(manifest)
    files = _png_names(names)
    classes = {"label": labels, "targeted_label": store.read_goals(manifest)}
    columns = {header: values for header, values in classes.items() if values is not None}

    several_budgets = len({images.levels for images in manifest.sets}) > 1
    surrogate_folders = _folder_names(list(manifest.surrogates))
    # The first name keeps an attack out of the clean images' folder.
    attack_folders = _folder_names(
        list(dict.fromkeys(["clean ", *(s.attack for s in manifest.sets)]))
    )
    readers: dict[Path, Callable[[int], np.ndarray]] = {}
    for images in sets:
        parent = out / surrogate_folders[images.surrogate]
        attack = attack_folders[images.attack] + (f"_eps{images.levels}" if several_budgets else "")
        readers[parent / attack] = partial(store.read_adversarial, manifest, images)
        if with_clean:
            readers[parent / "clean"] = partial(store.read_clean, manifest, images)

    total = len(readers) * len(files)
    with progress_bar("Writing", total, "image", True) as bar, ThreadPoolExecutor() as pool:
        for folder, read in readers.items():
            for shard, part in enumerate(manifest.data.shards()):
                paths = [folder / file for file in files[part]]
                bar.update(len(list(pool.map(_write_png, paths, read(shard)))))
            if labels is not None:
                _write_new(folder / "labels.csv", _labels_csv(files, columns))
    return list(readers)


def _png_names(names: list[str]) -> list[str]:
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


def _labels_csv(files: list[str], columns: dict[str, np.ndarray]) -> bytes:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(["filename", *columns])
    guarded = (spreadsheet_text(file, "./") for file in files)
    writer.writerows(zip(guarded, *columns.values(), strict=True))
    return text.getvalue().encode()


def _write_png(path: Path, pixels: np.ndarray) -> None:
    encoded = io.BytesIO()
    Image.fromarray(pixels.transpose(1, 2, 0)).save(encoded, "PNG", compress_level=1)
    _write_new(path, encoded.getvalue())


def _write_new(path: Path, content: bytes) -> None:
    if not path.exists():
        with atomic_write(path) as file:
            file.write(content)
    elif path.read_bytes() != content:
        raise CogoError(f"{path} exists with other contents. Choose another --out, or remove it.")
