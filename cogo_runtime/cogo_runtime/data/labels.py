"""Reads a label file and matches its rows to images."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import AbstractContextManager
from functools import cache
from pathlib import Path

from cogo_engine.errors import CogoError
from cogo_runtime.data.folder import FolderSource
from cogo_runtime.data.given import (
    GOAL_HEADERS,
    LABEL_HEADERS,
    GivenClasses,
    given_values,
    in_order,
    span_of,
)
from cogo_runtime.data.images import IMAGE_SUFFIXES
from cogo_runtime.data.label_tables import open_label_table
from cogo_runtime.data.npy import StoredArray
from cogo_runtime.data.source import Source
from cogo_runtime.data.table import (
    NAME_HEADERS,
    ClassRow,
    Table,
    loose_name,
    normal_name,
    whole_number,
)

_Rows = list[ClassRow[int | str]]
_BOXES = re.compile(r"(?:n[0-9]{8}(?:\s+[0-9]+){4}\s*)+")


def read_labels(path: Path, source: Source, positions: Sequence[int]) -> GivenClasses:
    if not path.is_file():
        raise CogoError(f"{path}: no such label file. Check --labels.")
    if _is_array(path):
        return _by_order(
            path, given_values(str(path), StoredArray(path).whole()), source, positions
        )
    with _opened(path, source) as table:
        if table.header == ["label"]:
            return _by_order(path, _only_column(table), source, positions)
        return _by_name(table, LABEL_HEADERS, source, positions)


def read_goals(path: Path, source: Source, positions: Sequence[int]) -> GivenClasses | None:
    """The class that a targeted attack aims each image at, if the file has such a column."""
    if _is_array(path):
        return None
    with _opened(path, source) as table:
        if table.column(GOAL_HEADERS) is None:
            return None
        return _by_name(table, GOAL_HEADERS, source, positions)


def _is_array(path: Path) -> bool:
    return path.suffix.lower() == ".npy"


def _opened(path: Path, source: Source) -> AbstractContextManager[Table]:
    stems = cache(lambda: set(map(_bare_stem, source.names)))
    return open_label_table(
        path, lambda text: text.lower().endswith(IMAGE_SUFFIXES) or _bare_stem(text) in stems()
    )


def _by_order(
    path: Path, values: list[int | str], source: Source, positions: Sequence[int]
) -> GivenClasses:
    if isinstance(source, FolderSource):
        raise CogoError(
            f"{path}: it has no file names, and nothing says in which order it takes the folder's "
            "images. Give a file with the columns filename and label."
        )
    return in_order(str(path), values, len(source.names), positions)


def _only_column(table: Table) -> list[int | str]:
    values = []
    for line, cells in table.rows:
        value = _class_in(",".join(cells).strip())
        if value is None:
            raise CogoError(f"{table.place(line)}: it is not one class. Give a number or a name.")
        values.append(value)
    return values


def _class_in(cell: str) -> int | str | None:
    """A number or a name. Kaggle's cells repeat a synset before each box."""
    if (number := whole_number(cell)) is not None:
        return number
    if _BOXES.fullmatch(cell):
        synsets = set(cell.split()[::5])
        return synsets.pop() if len(synsets) == 1 else None
    is_other_number = re.fullmatch(r"[-+]?[0-9.,]+[eE][-+]?[0-9]+|[\W0-9]*|\[.*", cell)
    return None if is_other_number else cell


def _base(table: Table, headers: Sequence[str]) -> int | None:
    """NIPS 2017's columns count from 1. Someone who changed them may have changed that too."""
    label, wanted = (table.heading(each) for each in (LABEL_HEADERS, headers))
    if "truelabel" not in table.header or not (label == "truelabel" or wanted == "targetclass"):
        return 0
    is_as_published = label == "truelabel" and wanted in ("truelabel", "targetclass")
    return 1 if is_as_published and "imageid" in table.header else None


def _by_name(
    table: Table, headers: Sequence[str], source: Source, positions: Sequence[int]
) -> GivenClasses:
    all_rows = list(table.class_rows(NAME_HEADERS, headers, _class_in))
    by_name: dict[str, _Rows] = defaultdict(list)
    by_stem: dict[str, _Rows] = defaultdict(list)
    names = list(map(normal_name, source.names))
    exact_names = set(names)
    for row in all_rows:
        # A row that names one image exactly says nothing about another with the same stem.
        if row.name in exact_names:
            by_name[row.name].append(row)
        else:
            by_stem[loose_name(row.name)].append(row)
    stem_uses = cache(lambda: Counter(map(_bare_stem, names)))

    matched = []
    for position in positions:
        name = names[position]
        rows = by_name.get(name) or by_stem.get(loose_name(name))
        # A row without a folder serves an image that was sorted into one, unless it has namesakes.
        if not rows and stem_uses()[_bare_stem(name)] == 1:
            rows = by_stem.get(_bare_stem(name))
        if not rows:
            raise CogoError(
                f"{table.path}: no row for the image '{source.names[position]}'. Add one with that "
                "as its filename, or leave the image out."
            )
        if other := next((row for row in rows if row.value != rows[0].value), None):
            raise CogoError(
                f"{table.path}: {table.unit}s {rows[0].line} and {other.line} give "
                f"'{source.names[position]}' different labels. Remove one."
            )
        matched.append(rows[0])
    return GivenClasses(
        origin=str(table.path),
        values=[row.value for row in matched],
        base=_base(table, headers),
        lines=[f"{table.unit} {row.line}" for row in matched],
        span=span_of(row.value for row in all_rows),
    )


def _bare_stem(name: str) -> str:
    return loose_name(normal_name(name).rpartition("/")[2])
