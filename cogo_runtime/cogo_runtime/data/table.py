"""Reads a CSV table as people and spreadsheets save it."""

import csv
import re
import unicodedata
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from cogo_engine.errors import CogoError, brief
from cogo_runtime.data.images import IMAGE_SUFFIXES

MAX_TABLE_BYTES = 256 << 20

SEPARATORS = ",;\t|"
LINES_ABOVE_HEADER = 20
NAME_HEADERS = (
    *("filename", "file", "image", "path"),
    *("imageid", "filepath", "imagepath", "imagename"),
)


class ClassRow[T](NamedTuple):
    line: int
    name: str
    value: T
    cells: list[str]


@dataclass(frozen=True)
class Table:
    path: Path
    header: list[str]
    """Each column's name, in lower case and with only its letters and digits."""
    rows: Iterator[tuple[int, list[str]]]
    """Those below the header, with their line numbers. They can be read once."""
    unit: str = "line"

    def heading(self, accepted: Sequence[str]) -> str | None:
        """The first of these names that the header has."""
        return next((word for word in accepted if word in self.header), None)

    def column(self, accepted: Sequence[str]) -> int | None:
        word = self.heading(accepted)
        if word and self.header.count(word) > 1:
            raise CogoError(f"{self.path}: two columns are called '{word}'. Remove or rename one.")
        return self.header.index(word) if word else None

    def place(self, line: int) -> str:
        return f"{self.path}, {self.unit} {line}"

    def class_rows[T](
        self, names: Sequence[str], classes: Sequence[str], parse: Callable[[str], T | None]
    ) -> Iterator[ClassRow[T]]:
        """The file name and the class in each row, from the columns with these names."""
        name_column, class_column = self.column(names), self.column(classes)
        assert name_column is not None
        assert class_column is not None
        width = len(self.header)
        for line, given in self.rows:
            cells = [cell.strip() for cell in given] + [""] * (width - len(given))
            name, value = cells[name_column], parse(cells[class_column])
            if not any(cells) or (not isinstance(value, int) and self._is_header(cells)):
                continue
            if not name or value is None or any(cells[width:]):
                cause = "it has more cells than the header" if name else "it has no file name"
                if name and value is None:
                    cause = f"{cells[class_column][:40]!r} is not a class index"
                raise CogoError(
                    f"{self.place(line)}: {cause}. Give each image one class, and remove any "
                    "other rows."
                )
            yield ClassRow(line, normal_name(name), value, cells)

    def _is_header(self, cells: list[str]) -> bool:
        """Files that were joined repeat it."""
        return header_words(cells) == self.header


@contextmanager
def open_text(path: Path) -> Iterator[Iterator[str]]:
    if path.stat().st_size > MAX_TABLE_BYTES:
        raise CogoError(
            f"{path}: over {MAX_TABLE_BYTES >> 20} MiB. Keep only the rows and columns you need."
        )
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            yield file
    except (UnicodeDecodeError, csv.Error) as error:
        raise CogoError(
            f"{path}: {brief(error)}. Save it as UTF-8; in a spreadsheet, as 'CSV UTF-8'."
        ) from error


@contextmanager
def open_table(path: Path, *columns: Collection[str], no_header: str) -> Iterator[Table]:
    with open_text(path) as lines:
        table = find_table(path, lines, columns, LINES_ABOVE_HEADER + 1)
        if table is None:
            raise CogoError(f"{path}: {no_header}")
        yield table


def normal_name(name: str) -> str:
    return unicodedata.normalize("NFC", name.strip()).replace("\\", "/").removeprefix("./")


def loose_name(name: str) -> str:
    """Tables often keep an image's first extension, or none, after it was converted."""
    return (name.rpartition(".")[0] if name.lower().endswith(IMAGE_SUFFIXES) else name).casefold()


def whole_number(text: str) -> int | None:
    # Spreadsheets and pandas write 65 as 65.0. Three zeros could be a thousands separator.
    if plain := re.fullmatch(r"([0-9]{1,9})(?:[.,]0{1,2})?", text):
        return int(plain[1])
    # NumPy writes 6.500e+01. With fewer decimals than the exponent, digits were rounded away.
    if scientific := re.fullmatch(r"([0-9])(?:[.,]|(?=[eE]))([0-9]*)[eE]\+?0?([0-8])", text):
        first, decimals, exponent = scientific[1], scientific[2], int(scientific[3])
        if len(decimals) >= exponent and not decimals[exponent:].strip("0"):
            return int(first + decimals[:exponent])
    return None


def find_table(
    path: Path, lines: Iterator[str], columns: Sequence[Collection[str]], searched: int
) -> Table | None:
    """The header is the first of the `searched` lines with a name of each of the `columns`."""
    for number, line in enumerate(islice(lines, searched), 1):
        for separator in SEPARATORS:
            words = header_words(split_line(line, separator))
            if all(set(words).intersection(names) for names in columns):
                return Table(path, words, csv_rows(lines, separator, number))
    return None


def csv_rows(lines: Iterable[str], separator: str, above: int) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    return ((above + reader.line_num, cells) for cells in reader)


def split_line(line: str, separator: str) -> list[str]:
    return next(csv_rows([line], separator, 0), (0, list[str]()))[1]


def header_words(cells: list[str]) -> list[str]:
    return [re.sub(r"[\W_]", "", cell).lower() for cell in cells]
