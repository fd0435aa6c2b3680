"""Reads a label file and matches its rows to images."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from pathlib import Path

from cogo_engine.errors import CogoError
from cogo_runtime.data.table import ClassRow, Table, loose_name, normal_name, open_table

_NAME_HEADERS = ("filename", "file", "image", "path")
_LABEL_HEADERS = ("label", "class")
_GOAL_HEADERS = ("targetedlabel", "targetlabel", "targetclass", "target")


def read_labels(path: Path, names: Sequence[str], others: Sequence[str] = ()) -> list[int]:
    """The class index of each named image. `others` are the rest of the folder."""
    with _opened(path) as table:
        return _match(path, table.class_rows(_NAME_HEADERS, _LABEL_HEADERS), names, others)


def read_goals(path: Path, names: Sequence[str], others: Sequence[str] = ()) -> list[int] | None:
    """The class that a targeted attack aims each image at, if the file has such a column."""
    with _opened(path) as table:
        if table.column(_GOAL_HEADERS) is None:
            return None
        return _match(path, table.class_rows(_NAME_HEADERS, _GOAL_HEADERS), names, others)


def _match(
    path: Path, all_rows: Iterator[ClassRow], names: Sequence[str], others: Sequence[str]
) -> list[int]:
    by_name: dict[str, list[ClassRow]] = defaultdict(list)
    by_stem: dict[str, list[ClassRow]] = defaultdict(list)
    exact_names = set(map(normal_name, (*names, *others)))
    for row in all_rows:
        # A row that names one image exactly says nothing about another with the same stem.
        if row.name in exact_names:
            by_name[row.name].append(row)
        else:
            by_stem[loose_name(row.name)].append(row)

    labels = []
    for name in names:
        rows = by_name.get(normal_name(name)) or by_stem.get(loose_name(normal_name(name)))
        if not rows:
            raise CogoError(
                f"{path}: no row for the image '{name}'. Add one, with the path from the data "
                "folder as its filename, or move the image out of the folder."
            )
        if other := next((row for row in rows if row.value != rows[0].value), None):
            raise CogoError(
                f"{path}: lines {rows[0].line} and {other.line} give '{name}' different labels. "
                "Remove one."
            )
        labels.append(rows[0].value)
    return labels


def _opened(path: Path) -> AbstractContextManager[Table]:
    if not path.is_file():
        raise CogoError(f"{path}: no such label file. Check --labels.")
    no_header = (
        "no header with the columns 'filename' and 'label'. Start the file with the line "
        "filename,label and give each image its class index, counted from 0."
    )
    return open_table(path, _NAME_HEADERS, _LABEL_HEADERS, no_header=no_header)
