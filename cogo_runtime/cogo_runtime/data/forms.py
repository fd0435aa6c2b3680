"""Tells which form the data is in."""

from pathlib import Path

from cogo_engine.errors import CogoError
from cogo_runtime.data.arrays import ArraySource
from cogo_runtime.data.folder import FolderSource, find_files
from cogo_runtime.data.images import IMAGE_SUFFIXES
from cogo_runtime.data.parquet import ParquetSource
from cogo_runtime.data.source import Source
from cogo_runtime.data.torch_dataset import DatasetSource

_REMEDY = "Point --data at a folder of images, or at a .npy, .npz or .parquet file."


def open_source(data: object) -> Source:
    if not isinstance(data, Path):
        return DatasetSource(data)
    if data.is_dir():
        images = find_files(data, IMAGE_SUFFIXES)
        if not images and (tables := find_files(data, (".parquet",))):
            return ParquetSource(data, data, tables)
        return FolderSource(data, images)
    suffix = data.suffix.lower()
    if suffix == ".parquet":
        found = [data] if data.exists() else sorted(data.parent.glob(data.name))
        if found:
            return ParquetSource(data, data.parent, [file.name for file in found])
    if not data.exists():
        raise CogoError(f"{data}: no such folder or file. {_REMEDY}")
    if suffix in (".npy", ".npz"):
        return ArraySource(data)
    raise CogoError(f"{data}: not a folder, and not a data set's file. {_REMEDY}")
