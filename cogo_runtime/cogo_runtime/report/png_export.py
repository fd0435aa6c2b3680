"""Writes a run's images as PNG files."""

import csv
import io
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from PIL import Image

from cogo_engine.errors import CogoError
from cogo_engine.files import atomic_write
from cogo_engine.text import spreadsheet_text
from cogo_runtime.progress import progress_bar
from cogo_runtime.run.image_paths import image_folders, png_names
from cogo_runtime.run.store import RunStore


def export_images(run: Path, out: Path, with_clean: bool = False) -> list[Path]:
    """Writes out/<surrogate>/<attack>/<stem>.png and returns the folders."""
    store = RunStore(run)
    manifest = store.read_manifest()
    if out.resolve().is_relative_to(Path(manifest.data.folder).resolve()):
        raise CogoError(
            f"{out} is inside the run's data folder, where later runs would take these images "
            "for clean ones. Choose another --out."
        )
    folders = [each for each in image_folders(store, manifest) if with_clean or not each.is_clean]
    names, labels = store.read_index(manifest)
    files = png_names(names)
    classes = {"label": labels, "targeted_label": store.read_goals(manifest)}
    columns = {header: values for header, values in classes.items() if values is not None}

    total = len(folders) * len(files)
    with progress_bar("Writing", total, "image", True) as bar, ThreadPoolExecutor() as pool:
        for folder in folders:
            for shard, part in enumerate(manifest.data.shards()):
                paths = [out / folder.path / file for file in files[part]]
                bar.update(len(list(pool.map(_write_png, paths, folder.read(shard)))))
            if labels is not None:
                _write_new(out / folder.path / "labels.csv", _labels_csv(files, columns))
    return [out / folder.path for folder in folders]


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
