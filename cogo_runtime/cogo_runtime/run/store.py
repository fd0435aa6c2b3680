"""The run directory. docs/runs.md describes its format."""

import json
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from cogo_engine.errors import CogoError, brief
from cogo_engine.files import atomic_write
from cogo_runtime.data.batches import OWN_SIZE, pack
from cogo_runtime.run.manifest import FORMAT_VERSION, READABLE_VERSIONS, AdversarialSet, Manifest

# Page checksums do not cover a file's footer, which holds these.
_COLUMNS = {
    "pixels": pa.binary(),
    "name": pa.string(),
    "sha256": pa.string(),
    **dict.fromkeys(("label", "goal", "prediction", "width"), pa.int32()),
}


class DamagedError(CogoError):
    path: Path


class IndexRow(NamedTuple):
    name: str
    sha256: str
    label: int | None
    goal: int | None


class RunStore:
    """Data files are named by what they depend on, written once, and never changed."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._manifest_path = root / "run.json"

    def has_manifest(self) -> bool:
        return self._manifest_path.is_file()

    def check_usable(self) -> None:
        occupied = self.root.is_file() or any(self.root.glob("[!.]*"))
        if occupied and not self.has_manifest():
            raise CogoError(
                f"{self.root} exists and is not a run. Give --out a new or empty folder."
            )

    def read_manifest(self) -> Manifest:
        path = self._manifest_path
        if not self.has_manifest():
            raise CogoError(f"{self.root}: no run there. Give the folder that --out named.")
        try:
            values = json.loads(path.read_bytes())
            version = values["format_version"]
            if version in READABLE_VERSIONS:
                return Manifest.model_validate(values | {"format_version": FORMAT_VERSION})
        except (ValueError, KeyError, TypeError) as error:
            raise CogoError(
                f"{path} is damaged: {brief(error)}. Restore it, or run again with another --out."
            ) from error
        raise CogoError(
            f"{path} has format version {version}, and this release reads up to {FORMAT_VERSION}. "
            "Upgrade cogo-runtime."
        )

    def write_manifest(self, manifest: Manifest) -> None:
        with atomic_write(self._manifest_path) as file:
            file.write(manifest.model_dump_json(indent=2).encode())

    def write_index(
        self,
        manifest: Manifest,
        names: list[str],
        hashes: list[str],
        labels: list[int] | None,
        goals: list[int] | None = None,
    ) -> None:
        label_column = pa.array(labels, pa.int32()) if labels else pa.nulls(len(names), pa.int32())
        table = pa.table({"name": names, "sha256": hashes, "label": label_column})
        if goals:
            table = table.append_column("goal", pa.array(goals, pa.int32()))
        _write(self._index_path(manifest), table)

    def read_index(self, manifest: Manifest) -> tuple[list[str], np.ndarray | None]:
        """The images' names, and their labels if they have any."""
        table = _read(self._index_path(manifest))
        labelled = manifest.data.label_file is not None
        return table["name"].to_pylist(), table["label"].to_numpy() if labelled else None

    def read_rows(self, manifest: Manifest) -> list[IndexRow]:
        columns = _read(self._index_path(manifest)).to_pydict()
        none = [None] * len(columns["name"])
        return list(map(IndexRow, *(columns.get(field, none) for field in IndexRow._fields)))

    def read_goals(self, manifest: Manifest) -> np.ndarray | None:
        """In a targeted run, the class that the attacks aim for on each image."""
        if manifest.data.goals is None:
            return None
        return _read(self._index_path(manifest))["goal"].to_numpy()

    def has_images(self, key: str, shard: int) -> bool:
        return self._images_path(key, shard).exists()

    def missing_shards(self, manifest: Manifest, key: str) -> list[int]:
        return sorted({*range(len(manifest.data.shards()))} - {*self.stored_shards(key)})

    def stored_shards(self, key: str) -> list[int]:
        return _shards_in(self._images_path(key, 0).parent)

    def scored_shards(self, target_key: str, key: str) -> list[int]:
        return _shards_in(self._predictions_path(target_key, key, 0).parent)

    def data_files(self, manifest: Manifest) -> Iterator[tuple[int, Path]]:
        """Every stored file of the manifest's images and predictions, with its shard."""
        for key in {key for s in manifest.sets for key in (s.key, manifest.clean_key_of(s))}:
            yield from ((n, self._images_path(key, n)) for n in self.stored_shards(key))
            for scores in {target.scores_key for target in manifest.targets.values()}:
                shards = self.scored_shards(scores, key)
                yield from ((n, self._predictions_path(scores, key, n)) for n in shards)

    def images_begun(self, manifest: Manifest) -> int:
        """How many of the first images any stored file depends on."""
        last = max((shard for shard, _ in self.data_files(manifest)), default=-1)
        return sum(manifest.data.shard_sizes()[: last + 1])

    def forget_predictions(self, key: str, shard: int) -> None:
        """Every target's, also those that the manifest no longer lists."""
        for folder in (self.root / "predictions").glob("*"):
            self._predictions_path(folder.name, key, shard).unlink(missing_ok=True)

    def finished_sets(self, manifest: Manifest) -> list[AdversarialSet]:
        """The sets whose images are all made. An error if there are none."""
        sets = [s for s in manifest.sets if not self.missing_shards(manifest, s.key)]
        if not sets:
            raise CogoError(
                f"{self.root}: no attack has finished yet. Repeat the 'cogo run' command first."
            )
        return sets

    def write_pixels(self, key: str, shard: int, images: np.ndarray, sized: bool = False) -> None:
        """`sized` is for clean images that keep their own sizes."""
        columns: dict[str, object] = {"pixels": [x.tobytes() for x in images]}
        if sized:
            columns["width"] = pa.array([x.shape[2] for x in images], pa.int32())
        _write(self._images_path(key, shard), pa.table(columns))

    def read_clean(self, manifest: Manifest, images: AdversarialSet, shard: int) -> np.ndarray:
        """The clean images that `images` were made from."""
        size = manifest.surrogates[images.surrogate].size
        return self.read_sized(manifest.clean_key(size), shard, size)

    def read_sized(self, key: str, shard: int, size: tuple[int, int]) -> np.ndarray:
        table = _read(self._images_path(key, shard))
        widths = table["width"].to_pylist() if size == OWN_SIZE else [size[1]] * len(table)
        return _pixels(table, widths)

    def write_adversarial(
        self, images: AdversarialSet, shard: int, clean: np.ndarray, adversarial: np.ndarray
    ) -> None:
        # The difference, modulo 256, takes few values and so compresses far better than pixels.
        self.write_pixels(images.key, shard, adversarial - clean)

    def read_adversarial(
        self, manifest: Manifest, images: AdversarialSet, shard: int
    ) -> np.ndarray:
        clean = self.read_clean(manifest, images, shard)
        table = _read(self._images_path(images.key, shard))
        return clean + _pixels(table, [image.shape[2] for image in clean])

    def has_predictions(self, target_key: str, key: str, shard: int) -> bool:
        return self._predictions_path(target_key, key, shard).exists()

    def write_predictions(
        self, target_key: str, key: str, shard: int, names: list[str], classes: np.ndarray
    ) -> None:
        table = pa.table({"name": names, "prediction": classes.astype(np.int32)})
        _write(self._predictions_path(target_key, key, shard), table)

    def read_predictions(self, manifest: Manifest, target_key: str, key: str) -> np.ndarray | None:
        """One class for each image, or None while any shard is missing."""
        shards = range(len(manifest.data.shards()))
        if not {*shards} <= {*self.scored_shards(target_key, key)}:
            return None
        paths = (self._predictions_path(target_key, key, shard) for shard in shards)
        return np.concatenate([_read(path)["prediction"].to_numpy() for path in paths])

    def _index_path(self, manifest: Manifest) -> Path:
        return self.root / "index" / f"{manifest.data.images_hash[:16]}.parquet"

    def _images_path(self, key: str, shard: int) -> Path:
        return self.root / "images" / key / f"{shard:06}.parquet"

    def _predictions_path(self, target_key: str, key: str, shard: int) -> Path:
        return self.root / "predictions" / target_key / key / f"{shard:06}.parquet"


def _pixels(table: pa.Table, widths: list[int]) -> np.ndarray:
    rows = zip(table["pixels"].to_pylist(), widths, strict=True)
    return pack([np.frombuffer(row, np.uint8).reshape(3, -1, width) for row, width in rows])


def _write(path: Path, table: pa.Table) -> None:
    with atomic_write(path) as file:
        pq.write_table(
            table,
            file,
            compression="zstd",
            use_dictionary=False,
            write_statistics=False,
            write_page_checksum=True,
        )


def holds(path: Path, names: list[str]) -> bool:
    """Whether a shard's file is whole, and of these images."""
    try:
        table = _read(path)
    except DamagedError:
        return False
    is_theirs = "name" not in table.column_names or table["name"].to_pylist() == names
    return is_theirs and table.num_rows == len(names)


def _shards_in(folder: Path) -> list[int]:
    return sorted(int(path.stem) for path in folder.glob("[0-9]" * 6 + ".parquet"))


def _read(path: Path) -> pa.Table:
    try:
        content = path.read_bytes()
    except FileNotFoundError:
        content = b""
    # Only now is a failure the file's fault. One that cannot be opened must not be discarded.
    try:
        with pq.ParquetFile(pa.py_buffer(content), page_checksum_verification=True) as file:
            table = file.read(use_threads=False)
        columns = zip(table.schema, table.columns, strict=True)
        if not table.num_rows or not all(
            _COLUMNS.get(field.name) == field.type and (field.name == "label" or not x.null_count)
            for field, x in columns
        ):
            raise ValueError("its columns are not a run's")
        return table
    except MemoryError:
        raise
    except (OSError, ValueError, pa.ArrowException) as cause:
        error = DamagedError(
            f"{path} is missing or damaged: {brief(cause)}. Repeat the 'cogo run' command, which "
            "makes it again."
        )
        error.path = path
        with suppress(OSError):  # so that the next run's check takes it for a changed file
            os.utime(path)
        raise error from cause
