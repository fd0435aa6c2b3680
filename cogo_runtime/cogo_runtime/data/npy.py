"""Reads one array of a .npy or .npz file, a row at a time. Nothing is ever unpickled."""

import math
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import numpy as np
from numpy.lib import format as npy_format

from cogo_engine.errors import CogoError, brief
from cogo_runtime.data.table import MAX_TABLE_BYTES


class StoredArray:
    def __init__(self, path: Path, member: str | None = None) -> None:
        self._path, self._member = path, member
        self.origin = f"{path}, array '{member.removesuffix('.npy')}'" if member else str(path)
        with self._opened() as file:
            is_first_version = npy_format.read_magic(file) == (1, 0)
            read_header = (
                npy_format.read_array_header_1_0
                if is_first_version
                else npy_format.read_array_header_2_0
            )
            self.shape, self._is_fortran, self._dtype = read_header(file)
            self._start = file.tell()
        self.holds_objects = self._dtype.hasobject

    def whole(self) -> np.ndarray:
        self.refuse_objects()
        if math.prod(self.shape) * self._dtype.itemsize > MAX_TABLE_BYTES:
            raise CogoError(
                f"{self.origin}: over {MAX_TABLE_BYTES >> 20} MiB of labels. Save one whole number "
                "for each image."
            )
        with self._opened() as file:
            return npy_format.read_array(file, allow_pickle=False)

    def rows_from(self, first: int) -> Iterator[np.ndarray]:
        """Read, not mapped: a map's pages would count as the process's memory."""
        self.refuse_objects()
        if self._is_fortran:
            raise CogoError(
                f"{self.origin}: it is in Fortran order, where no image is in one piece. Save "
                "np.ascontiguousarray(images)."
            )
        row_bytes = math.prod(self.shape[1:]) * self._dtype.itemsize
        with self._opened() as file:
            file.seek(self._start + first * row_bytes)
            for _ in range(first, self.shape[0]):
                row = file.read(row_bytes)
                if len(row) < row_bytes:
                    raise EOFError("it is cut short")
                yield np.frombuffer(row, self._dtype).reshape(self.shape[1:])

    def refuse_objects(self) -> None:
        if self.holds_objects:
            raise CogoError(
                f"{self.origin}: it holds pickled objects, and loading those can run code. Save "
                "arrays of numbers or text; images of several sizes go in a folder."
            )

    @contextmanager
    def _opened(self) -> Iterator[IO[bytes]]:
        with _named_faults(self._path):
            if self._member is None:
                with self._path.open("rb") as file:
                    yield file
            else:
                with zipfile.ZipFile(self._path) as archive, archive.open(self._member) as member:
                    yield member


def npz_arrays(path: Path) -> dict[str, StoredArray]:
    with _named_faults(path), zipfile.ZipFile(path) as archive:
        members = [name for name in archive.namelist() if name.endswith(".npy")]
    return {member.removesuffix(".npy"): StoredArray(path, member) for member in members}


@contextmanager
def _named_faults(path: Path) -> Iterator[None]:
    try:
        yield
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise CogoError(
            f"{path}: cannot be read as a NumPy file: {brief(error)}. Copy it again, or write it "
            "with np.save (.npy) or np.savez (.npz)."
        ) from error
