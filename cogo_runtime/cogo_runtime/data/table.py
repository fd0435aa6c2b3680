"""Reads a CSV table as people and spreadsheets save it."""

import csv
import re
import unicodedata
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from cogo_engine.errors import CogoError, brief
from cogo_runtime.data.images import IMAGE_SUFFIXES

MAX_TABLE_BYTES = 256 << 20

_SEPARATORS = ",;\t|"
_LINES_ABOVE_HEADER = 20


class ClassRow(NamedTuple):
    line: int
    name: str
    value: int
    cells: list[str]


@dataclass(frozen=True)
class Table:
    path: Path
    header: list[str]
    """Each column's name, in lower case and with only its letters and digits."""
    separator: str
    header_line: int
    lines: Iterator[str]
    """Those below the header, which can be read once."""

    def column(self, accepted: Sequence[str]) -> int | None:
        """The position of the first of these names that the header has."""
        word = next((word for word in accepted if word in self.header), None)
        if word and self.header.count(word) > 1:
            raise CogoError(f"{self.path}: two columns are called '{word}'. Remove or rename one.")
        return self.header.index(word) if word else None

    def class_rows(self, names: Sequence[str], classes: Sequence[str]) -> Iterator[ClassRow]:
        """The file name and the class index in each row, from the columns with these names."""
        name_column, class_column = self.column(names), self.column(classes)
        assert name_column is not None
        assert class_column is not None
        width = len(self.header)
        reader = csv.reader(self.lines, delimiter=self.separator, skipinitialspace=True)
        for given in reader:
            line = self.header_line + reader.line_num
            cells = [cell.strip() for cell in given] + [""] * (width - len(given))
            name, value = cells[name_column], _whole_number(cells[class_column])
            if name and value is not None and not any(cells[width:]):
                yield ClassRow(line, normal_name(name), value, cells)
            elif any(cells) and _header_words(cells) != self.header:
                cause = "it has more cells than the header" if name else "it has no file name"
                if name and value is None:
                    cause = f"{cells[class_column][:40]!r} is not a class index"
                raise CogoError(
                    f"{self.path}, line {line}: {cause}. Give each image one whole number, "
                    "counted from 0, and remove any other rows."
                )


@contextmanager
def open_table(path: Path, *columns: Collection[str], no_header: str) -> Iterator[Table]:
    """The header is the first line that has one of the names of each of the `columns`."""
    if path.stat().st_size > MAX_TABLE_BYTES:
        raise CogoError(
            f"{path}: over {MAX_TABLE_BYTES >> 20} MiB. Keep only the rows and columns you need."
        )
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            table = _find_table(path, file, columns)
            if table is None:
                raise CogoError(f"{path}: {no_header}")
            yield table
    except (UnicodeDecodeError, csv.Error) as error:
        raise CogoError(f"{path}: {brief(error)}. Save it as 'CSV UTF-8'.") from error


def normal_name(name: str) -> str:
    return unicodedata.normalize("NFC", name.strip()).replace("\\", "/").removeprefix("./")


def loose_name(name: str) -> str:
    """Tables often keep an image's first extension, or none, after it was converted."""
    suffix = PurePosixPath(name).suffix
    return (name.removesuffix(suffix) if suffix.lower() in IMAGE_SUFFIXES else name).casefold()


def _whole_number(text: str) -> int | None:
    # Spreadsheets and pandas write 65 as 65.0. Three zeros could be a thousands separator.
    if plain := re.fullmatch(r"([0-9]{1,9})(?:[.,]0{1,2})?", text):
        return int(plain[1])
    # NumPy writes 6.500e+01. With fewer decimals than the exponent, digits were rounded away.
    if scientific := re.fullmatch(r"([0-9])[.,]([0-9]*)[eE]\+?0?([0-8])", text):
        first, decimals, exponent = scientific[1], scientific[2], int(scientific[3])
        if len(decimals) >= exponent and not decimals[exponent:].strip("0"):
            return int(first + decimals[:exponent])
    return None


def _find_table(
    path: Path, lines: Iterator[str], columns: Sequence[Collection[str]]
) -> Table | None:
    for number, line in enumerate(islice(lines, _LINES_ABOVE_HEADER + 1), 1):
        for separator in _SEPARATORS:
            cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
            words = _header_words(cells)
            if all(set(words).intersection(names) for names in columns):
                return Table(path, words, separator, number, lines)
    return None


def _header_words(cells: list[str]) -> list[str]:
    return [re.sub(r"[\W_]", "", cell).lower() for cell in cells]
