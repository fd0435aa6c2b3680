"""The run directory. docs/runs.md describes its format."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from filelock import FileLock, Timeout

from cogo_engine.errors import CogoError, brief
from cogo_engine.files import atomic_write
from cogo_runtime.run.manifest import FORMAT_VERSION, AdversarialSet, Manifest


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

    @contextmanager
    def writing(self) -> Iterator[None]:
        self.root.mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(self.root / ".lock").acquire(blocking=False)
        except Timeout as error:
            raise CogoError(
                f"{self.root}: another process is working on this run. Wait for it to end, "
                "or choose another --out."
            ) from error
        with lock:
            yield

    def read_manifest(self) -> Manifest:
        path = self._manifest_path
        if not self.has_manifest():
            raise CogoError(f"{self.root}: no run there. Give the folder that --out named.")
        try:
            values = json.loads(path.read_bytes())
            version = values["format_version"]
            if version == FORMAT_VERSION:
                return Manifest.model_validate(values)
        except (ValueError, KeyError, TypeError) as error:
            raise CogoError(
                f"{path} is damaged: {brief(error)}. Restore it, or run again with another --out."
            ) from error
        raise CogoError(
            f"{path} has format version {version}, and this release reads {FORMAT_VERSION}. "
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

    def read_hashes(self, manifest: Manifest) -> list[str]:
        """Empty if the index is lost or damaged, since a run writes it again."""
        try:
            return _read(self._index_path(manifest))["sha256"].to_pylist()
        except CogoError:
            return []

    def read_goals(self, manifest: Manifest) -> np.ndarray | None:
        """In a targeted run, the class that the attacks aim for on each image."""
        if manifest.data.goals is None:
            return None
        return _read(self._index_path(manifest))["goal"].to_numpy()

    def has_images(self, key: str, shard: int) -> bool:
        return self._images_path(key, shard).exists()

    def missing_shards(self, manifest: Manifest, key: str) -> list[int]:
        return [n for n in range(len(manifest.data.shards())) if not self.has_images(key, n)]

    def finished_sets(self, manifest: Manifest) -> list[AdversarialSet]:
        """The sets whose images are all made. An error if there are none."""
        sets = [s for s in manifest.sets if not self.missing_shards(manifest, s.key)]
        if not sets:
            raise CogoError(
                f"{self.root}: no attack has finished yet. Repeat the 'cogo run' command first."
            )
        return sets

    def write_pixels(self, key: str, shard: int, images: np.ndarray) -> None:
        _write(self._images_path(key, shard), pa.table({"pixels": [x.tobytes() for x in images]}))

    def read_clean(self, manifest: Manifest, images: AdversarialSet, shard: int) -> np.ndarray:
        """The clean images that `images` were made from."""
        size = manifest.surrogates[images.surrogate].size
        return self._read_pixels(manifest.clean_key(size), shard).reshape(-1, 3, *size)

    def write_adversarial(
        self, images: AdversarialSet, shard: int, clean: np.ndarray, adversarial: np.ndarray
    ) -> None:
        # The difference, modulo 256, takes few values and so compresses far better than pixels.
        self.write_pixels(images.key, shard, adversarial - clean)

    def read_adversarial(
        self, manifest: Manifest, images: AdversarialSet, shard: int
    ) -> np.ndarray:
        clean = self.read_clean(manifest, images, shard)
        return clean + self._read_pixels(images.key, shard).reshape(clean.shape)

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
        paths = [self._predictions_path(target_key, key, shard) for shard in shards]
        if not all(path.exists() for path in paths):
            return None
        return np.concatenate([_read(path)["prediction"].to_numpy() for path in paths])

    def _read_pixels(self, key: str, shard: int) -> np.ndarray:
        rows = _read(self._images_path(key, shard))["pixels"].to_pylist()
        return np.stack([np.frombuffer(row, np.uint8) for row in rows])

    def _index_path(self, manifest: Manifest) -> Path:
        return self.root / "index" / f"{manifest.data.images_hash[:16]}.parquet"

    def _images_path(self, key: str, shard: int) -> Path:
        return self.root / "images" / key / f"{shard:06}.parquet"

    def _predictions_path(self, target_key: str, key: str, shard: int) -> Path:
        return self.root / "predictions" / target_key / key / f"{shard:06}.parquet"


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


def _read(path: Path) -> pa.Table:
    try:
        with pq.ParquetFile(path, page_checksum_verification=True) as file:
            return file.read(use_threads=False)
    except (OSError, pa.ArrowException) as error:
        raise CogoError(
            f"{path} is missing or damaged: {brief(error)}. Delete it if it is there, and repeat "
            "the 'cogo run' command to make it again."
        ) from error
