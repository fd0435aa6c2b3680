"""Brings a label file into one shape, whether it is CSV, plain text or JSON."""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import chain, islice
from pathlib import Path
from typing import Any

from cogo_engine.errors import CogoError, brief
from cogo_runtime.data.given import LABEL_HEADERS
from cogo_runtime.data.table import (
    LINES_ABOVE_HEADER,
    NAME_HEADERS,
    SEPARATORS,
    Table,
    csv_rows,
    find_table,
    header_words,
    open_text,
    split_line,
)

_PAIR = ["filename", "label"]
_NO_HEADER = (
    "no header with the columns 'filename' and 'label', and no lines of just an image's name and "
    "its class. Start the file with the line filename,label."
)


class _Object(list[tuple[str, Any]]):
    """A JSON object's pairs. A dict would hide a name that is given twice."""


@contextmanager
def open_label_table(path: Path, is_image: Callable[[str], bool]) -> Iterator[Table]:
    """A file that only lists classes gives a table with the one column 'label'."""
    with open_text(path) as file:
        if path.suffix.lower() == ".json":
            yield _from_json(path, "".join(file))
            return
        head = list(islice(file, LINES_ABOVE_HEADER + 1))
        table = (
            find_table(path, chain(head, file), (NAME_HEADERS, LABEL_HEADERS), len(head))
            or _without_header(path, head, file, is_image)
            or _single_column(path, head, file)
        )
        if table is None:
            raise CogoError(f"{path}: {_NO_HEADER}")
        yield table


def _without_header(
    path: Path, head: list[str], rest: Iterator[str], is_image: Callable[[str], bool]
) -> Table | None:
    """Starts at the first line of two cells that names an image."""
    for start, line in enumerate(head):
        for separator in (*SEPARATORS, " "):
            cells = _filled_cells(line, separator)
            if len(cells) != 2 or not is_image(cells[0]):
                continue
            above = [_filled_cells(each, separator) for each in head[:start]]
            header = header_words(next(filter(None, reversed(above)), []))
            if len(header) != 2 or header[0] not in NAME_HEADERS or header[1] not in LABEL_HEADERS:
                # A header that we do not know, such as 'image,prediction', may not mean labels.
                if len(header) == 2 and (separator != " " or header[0] in NAME_HEADERS):
                    return None
                header = _PAIR
            lines = chain(head[start:], rest)
            if separator != " ":
                return Table(path, header, csv_rows(lines, separator, start))
            return Table(path, header, enumerate(map(_at_last_space, lines), start + 1))
    return None


def _filled_cells(line: str, separator: str) -> list[str]:
    if separator == " ":
        return _at_last_space(line)
    return list(filter(None, map(str.strip, split_line(line, separator))))


def _at_last_space(line: str) -> list[str]:
    return [cell.strip('"') for cell in line.strip().rsplit(maxsplit=1)]


def _single_column(path: Path, head: list[str], rest: Iterator[str]) -> Table | None:
    filled = [line.strip() for line in head if line.strip()]
    if not filled or any(re.search(f"[{SEPARATORS}]", line) for line in filled):
        return None
    rows = ((line, cells) for line, cells in csv_rows(chain(head, rest), ",", 0) if any(cells))
    if header_words(filled[:1])[0] in set(LABEL_HEADERS) - {"truelabel"}:
        next(rows)
    return Table(path, ["label"], rows)


def _from_json(path: Path, text: str) -> Table:
    try:
        content = json.loads(text, object_pairs_hook=_Object)
    except (json.JSONDecodeError, RecursionError) as error:
        raise CogoError(f"{path}: not valid JSON: {brief(error)}. Correct it.") from error
    if isinstance(content, _Object):
        records = [[("filename", name), *_fields(value)] for name, value in content]
    else:
        records = list(map(_fields, content)) if isinstance(content, list) else []
    keys = list(dict.fromkeys(key for record in records for key, _ in record))
    header = header_words(keys)
    has_names = set(header).intersection(NAME_HEADERS)
    if header != ["label"] and not (has_names and set(header).intersection(LABEL_HEADERS)):
        raise CogoError(
            f'{path}: it does not give images their classes. Write it like {{"a.png": 281}}, or '
            '[{"filename": "a.png", "label": 281}].'
        )
    rows = ([str(record.get(key, "")) for key in keys] for record in map(dict, records))
    return Table(path, header, enumerate(rows, 1), unit="item")


def _fields(value: object) -> list[tuple[str, Any]]:
    if isinstance(value, _Object):
        return value
    if isinstance(value, list) and len(value) == 2 and isinstance(value[0], str):
        return list(zip(_PAIR, value, strict=True))
    return [("label", value)]
