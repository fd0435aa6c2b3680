"""Reads a class map: which of a surrogate's classes make each of the user's."""

from dataclasses import dataclass, field
from pathlib import Path

from cogo_engine.errors import CogoError
from cogo_runtime.data.classes import Classes, plain_name
from cogo_runtime.data.table import Table, header_words, open_table, whole_number

_LABEL = ("label", "class", "targetclass", "target")
_MEMBER = ("surrogateclass", "surrogatelabel", "surrogate")
_NAME = ("name", "classname")


@dataclass
class MappedClass:
    name: str
    members: set[int] = field(default_factory=set)


def read_class_map(path: Path, classes: Classes) -> list[MappedClass]:
    """In the order of the target's scores."""
    if not path.is_file():
        raise CogoError(f"{path}: no such class map. Check the path.")
    advice = "no header with 'label' and 'surrogate_class'. Start it with label,surrogate_class"
    found: dict[int, MappedClass] = {}
    owners: dict[int, int] = {}
    with open_table(path, _LABEL, _MEMBER, no_header=advice + ".") as table:
        columns = [table.column(names) for names in (_LABEL, _MEMBER, _NAME)]
        for line, given in table.rows:
            cells = [cell.strip() for cell in given] + [""] * len(table.header)
            if not any(cells) or header_words(given) == table.header:
                continue
            text, member, name = ("" if n is None else cells[n] for n in columns)
            label = whole_number(text)
            if label is None or any(cells[len(table.header) :]):
                raise CogoError(
                    f"{table.place(line)}: give one of the target's class indices and one class of "
                    "the surrogate. Put quotes around a name with a comma."
                )
            index = _member(table, line, member, classes)
            if owners.setdefault(index, label) != label:
                raise CogoError(
                    f"{table.place(line)}: '{member}' is in classes {owners[index]} and {label}. "
                    "Keep it in one."
                )
            mapped = found.setdefault(label, MappedClass(str(label)))
            if name and plain_name(mapped.name) not in (plain_name(name), str(label)):
                raise CogoError(
                    f"{table.place(line)}: class {label} is both '{mapped.name}' and '{name}'. "
                    "Give it one name."
                )
            mapped.members.add(index)
            mapped.name = name or mapped.name
    if missing := [n for n in range(max(2, len(found))) if n not in found]:
        raise CogoError(
            f"{path}: it has no row for class {missing[0]}. Map each of the target's classes, "
            "counted from 0."
        )
    return [found[label] for label in sorted(found)]


def _member(table: Table, line: int, text: str, classes: Classes) -> int:
    number = whole_number(text)
    found = classes.find(text) if number is None else [number][: number < classes.count]
    if len(found) == 1:
        return found[0]
    if found:
        raise CogoError(
            f"{table.place(line)}: '{text}' could be {' or '.join(map(classes.describe, found))}. "
            "Give its index."
        )
    raise CogoError(
        f"{table.place(line)}: '{text}' is not a class of {classes.model}."
        f"{classes.suggestion(text)} Give a name, a synset or an index below {classes.count}."
    )
