"""Reads a label file and matches its rows to images."""

import csv
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path, PurePosixPath

from cogo_engine.errors import CogoError, brief
from cogo_runtime.data.images import IMAGE_SUFFIXES

MAX_LABEL_BYTES = 256 << 20

_SEPARATORS = ",;\t|"
_LINES_ABOVE_HEADER = 20
_NAME_HEADERS = ("filename", "file", "image", "path")
_LABEL_HEADERS = ("label", "class")
_GOAL_HEADERS = ("targetedlabel", "targetlabel", "targetclass", "target")


@dataclass(frozen=True)
class _Row:
    line: int
    name: str
    label: int


def read_labels(path: Path, names: Sequence[str], others: Sequence[str] = ()) -> list[int]:
    """The class index of each named image. `others` are the rest of the folder."""
    with _opened(path) as lines:
        return _match(path, _parse(path, lines, _LABEL_HEADERS), names, others)


def read_goals(path: Path, names: Sequence[str], others: Sequence[str] = ()) -> list[int] | None:
    """The class that a targeted attack aims each image at, if the file has such a column."""
    with _opened(path) as lines:
        _, _, header = _find_header(path, lines)
        if not set(header) & set(_GOAL_HEADERS):
            return None
        return _match(path, _parse(path, lines, _GOAL_HEADERS), names, others)


def _match(
    path: Path, all_rows: Iterator[_Row], names: Sequence[str], others: Sequence[str]
) -> list[int]:
    by_name: dict[str, list[_Row]] = defaultdict(list)
    by_stem: dict[str, list[_Row]] = defaultdict(list)
    exact_names = set(map(_normal, (*names, *others)))
    for row in all_rows:
        # A row that names one image exactly says nothing about another with the same stem.
        if row.name in exact_names:
            by_name[row.name].append(row)
        else:
            by_stem[_loose(row.name)].append(row)

    labels = []
    for name in names:
        rows = by_name.get(_normal(name)) or by_stem.get(_loose(_normal(name)))
        if not rows:
            raise CogoError(
                f"{path}: no row for the image '{name}'. Add one, with the path from the data "
                "folder as its filename, or move the image out of the folder."
            )
        if other := next((row for row in rows if row.label != rows[0].label), None):
            raise CogoError(
                f"{path}: lines {rows[0].line} and {other.line} give '{name}' different labels. "
                "Remove one."
            )
        labels.append(rows[0].label)
    return labels


def _normal(name: str) -> str:
    return unicodedata.normalize("NFC", name.strip()).replace("\\", "/").removeprefix("./")


def _loose(name: str) -> str:
    """Label files often keep an image's first extension, or none, after it was converted."""
    suffix = PurePosixPath(name).suffix
    return (name.removesuffix(suffix) if suffix.lower() in IMAGE_SUFFIXES else name).casefold()


@contextmanager
def _opened(path: Path) -> Iterator[list[str]]:
    if not path.is_file():
        raise CogoError(f"{path}: no such label file. Check --labels.")
    if path.stat().st_size > MAX_LABEL_BYTES:
        raise CogoError(f"{path}: over {MAX_LABEL_BYTES >> 20} MiB. Keep only the rows you need.")
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            yield list(file)
    except (UnicodeDecodeError, csv.Error) as error:
        raise CogoError(f"{path}: {brief(error)}. Save it as 'CSV UTF-8'.") from error


def _parse(path: Path, lines: list[str], class_headers: tuple[str, ...]) -> Iterator[_Row]:
    header_index, separator, header = _find_header(path, lines)
    name_column = _column(path, header, _NAME_HEADERS)
    label_column = _column(path, header, class_headers)
    reader = csv.reader(lines[header_index + 1 :], delimiter=separator, skipinitialspace=True)
    for cells in reader:
        line = header_index + 1 + reader.line_num
        if not any(map(str.strip, cells)) or _header_words(cells) == header:
            continue
        name, label = (
            cells[i].strip() if i < len(cells) else "" for i in (name_column, label_column)
        )
        # Spreadsheets and pandas write 65 as 65.0. Three zeros could be a thousands separator.
        whole = re.fullmatch(r"([0-9]{1,9})(?:[.,]0{1,2})?", label)
        if not name or not whole or any(map(str.strip, cells[len(header) :])):
            raise CogoError(
                f"{path}, line {line}: {separator.join(cells)[:100]!r} is not a file name with a "
                "class index. Give each image one whole number, counted from 0, and remove any "
                "other rows."
            )
        yield _Row(line, _normal(name), int(whole[1]))


def _header_words(cells: list[str]) -> list[str]:
    return [re.sub(r"[\W_]", "", cell).lower() for cell in cells]


def _find_header(path: Path, lines: list[str]) -> tuple[int, str, list[str]]:
    for index, line in enumerate(islice(lines, _LINES_ABOVE_HEADER + 1)):
        for separator in _SEPARATORS:
            cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
            words = _header_words(cells)
            if set(words) & set(_NAME_HEADERS) and set(words) & set(_LABEL_HEADERS):
                return index, separator, words
    raise CogoError(
        f"{path}: no header with the columns 'filename' and 'label'. Start the file with the line "
        "filename,label and give each image its class index, counted from 0."
    )


def _column(path: Path, header: list[str], accepted: tuple[str, ...]) -> int:
    word = next(word for word in accepted if word in header)
    if header.count(word) > 1:
        raise CogoError(f"{path}: two columns are called '{word}'. Remove or rename one.")
    return header.index(word)
