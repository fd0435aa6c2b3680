"""Images in Parquet files, as Hugging Face's data sets keep them."""

import json
import re
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import accumulate
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from cogo_engine.errors import CogoError, brief
from cogo_runtime.data.given import (
    GOAL_HEADERS,
    LABEL_HEADERS,
    Given,
    GivenClasses,
    Numbered,
    Numbering,
    given_values,
    in_order,
)
from cogo_runtime.data.images import Picture, UnreadableError
from cogo_runtime.data.source import Cursor, Source, check_count, distinct_names, position_name
from cogo_runtime.data.table import NAME_HEADERS, header_words

_BATCH_ROWS = 16
_SPLITS = re.compile(r"(?<![a-z])(train|validation|valid|val|test)(?![a-z])")
# A TrueLabel may count from 1, and only a label file is checked for that.
_LABEL_HEADERS = tuple(word for word in (*LABEL_HEADERS, "cls") if word != "truelabel")


class ParquetSource(Source):
    read_ahead = 64

    def __init__(self, origin: Path, root: Path, files: list[str]) -> None:
        self.origin, self._folders = str(origin), {origin} if origin.is_dir() else set()
        splits = sorted({word for file in files for word in _SPLITS.findall(file.lower())[-1:]})
        if len(splits) > 1:
            raise CogoError(
                f"{origin}: it holds the splits {' and '.join(splits)}. Point --data at one "
                f"split's folder, or at a pattern in quotes, such as 'data/{splits[-1]}-*.parquet'."
            )
        self._files = [_File(root / file) for file in files]
        self._starts = [0, *accumulate(file.rows for file in self._files)]
        check_count(origin, self._starts[-1])
        self.names = distinct_names(
            (name, f"{relative.rpartition('.')[0]}/{position_name(row)}")
            for relative, file in zip(files, self._files, strict=True)
            for row, name in enumerate(file.file_names())
        )
        self._rows = Cursor(self._pictures_from)

    def read(self, positions: Sequence[int]) -> Iterator[Picture]:
        return map(self._rows.take, positions)

    def labels(self, positions: Sequence[int]) -> GivenClasses | None:
        return self._classes(_LABEL_HEADERS, positions)

    def goals(self, positions: Sequence[int]) -> GivenClasses | None:
        return self._classes(GOAL_HEADERS, positions)

    def folders(self) -> set[Path]:
        return self._folders

    def _classes(self, headers: Sequence[str], positions: Sequence[int]) -> GivenClasses | None:
        values = [value for file in self._files for value in file.classes(headers)]
        return in_order(self.origin, values, len(self.names), positions) if values else None

    def _pictures_from(self, position: int) -> Iterator[Picture]:
        first = bisect_right(self._starts, position) - 1
        yield from self._files[first].pictures_from(position - self._starts[first])
        for file in self._files[first + 1 :]:
            yield from file.pictures_from(0)


class _File:
    def __init__(self, path: Path) -> None:
        self._path = path
        with self._opened() as file:
            self._schema, self.rows = file.schema_arrow, file.metadata.num_rows
        found = [field.name for field in self._schema if _holds_images(field.type)]
        if len(found) != 1 and "image" not in found:
            raise CogoError(
                f"{path}: {'several' if found else 'none'} of its columns "
                f"({', '.join(self._schema.names)}) could be the images. Keep each image file's "
                "bytes in a column called 'image'."
            )
        self._images = "image" if "image" in found else found[0]

    def file_names(self) -> list[str | None]:
        kind = self._schema.field(self._images).type
        names = [None] * self.rows
        if pa.types.is_struct(kind) and "path" in kind.names:
            names = self._read(f"{self._images}.path").flatten().column(0).to_pylist()
        if column := self._column(NAME_HEADERS):
            own = self._read(column).column(0).to_pylist()
            names = [name or other for name, other in zip(names, own, strict=True)]
        return [None if name is None else str(name) for name in names]

    def classes(self, headers: Sequence[str]) -> Sequence[Given]:
        """Empty without such a column, and for a test split, whose labels are all -1."""
        column = self._column(headers)
        if column is None:
            return []
        cells = self._read(column).column(0).to_pylist()
        if all(cell in (-1, None) for cell in cells):
            return []
        values = given_values(f"{self._path}, column '{column}'", np.array(cells))
        if numbering := self._numbering(column):
            return [Numbered(int(value), numbering) for value in values]
        return values

    def pictures_from(self, row: int) -> Iterator[Picture]:
        with self._opened() as file:
            for group in range(file.num_row_groups):
                if row >= (rows := file.metadata.row_group(group).num_rows):
                    row -= rows
                    continue
                for batch in file.iter_batches(_BATCH_ROWS, [group], [self._images], False):
                    for cell in batch.column(0).slice(min(row, len(batch))).to_pylist():
                        content = cell["bytes"] if isinstance(cell, dict) else cell
                        yield content or UnreadableError("the row holds no image's bytes")
                    row = max(0, row - len(batch))

    def _numbering(self, column: str) -> Numbering | None:
        described = json.loads((self._schema.metadata or {}).get(b"huggingface", b"{}"))
        feature = described.get("info", {}).get("features", {}).get(column, {})
        return Numbering(dict(enumerate(feature["names"]))) if "names" in feature else None

    def _column(self, headers: Sequence[str]) -> str | None:
        others = [name for name in self._schema.names if name != self._images]
        columns = dict(zip(header_words(others), others, strict=True))
        return next((columns[word] for word in headers if word in columns), None)

    def _read(self, column: str) -> pa.Table:
        with self._opened() as file:
            return file.read([column], use_threads=False)

    @contextmanager
    def _opened(self) -> Iterator[pq.ParquetFile]:
        try:
            # Buffered, or a whole row group would be read at once, and that may be the whole file.
            with pq.ParquetFile(
                self._path, buffer_size=1 << 20, pre_buffer=False, page_checksum_verification=True
            ) as file:
                yield file
        except (OSError, pa.ArrowException) as error:
            raise CogoError(
                f"{self._path}: cannot be read as Parquet: {brief(error)}. Copy or download it "
                "again."
            ) from error


def _holds_images(kind: pa.DataType) -> bool:
    if pa.types.is_struct(kind):
        return "bytes" in kind.names
    return pa.types.is_binary(kind) or pa.types.is_large_binary(kind)
