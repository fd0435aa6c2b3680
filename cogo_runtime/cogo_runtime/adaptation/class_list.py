"""Works out the user's classes and their order, which must be the target's."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from cogo_engine.errors import CogoError
from cogo_runtime.adaptation.options import MAX_CLASSES, AdaptOptions
from cogo_runtime.data.folder import FolderSource
from cogo_runtime.data.given import GivenClasses, Numbered
from cogo_runtime.data.table import whole_number

log = logging.getLogger("cogo")

_SPLITS = {"train", "training", "val", "valid", "validation", "dev", "test", "testing"}
_LIST_THEM = "list the target's classes in its order in a --class-names file"


@dataclass(frozen=True)
class ClassList:
    """Stands for the model that is yet to be made, where labels are matched to classes."""

    names: list[str]
    order: str
    """Where the order comes from, in words."""
    name = "the new surrogate"

    @property
    def classes(self) -> int:
        return len(self.names)

    def class_names(self) -> list[str]:
        return self.names


def classes_of_folders(source: FolderSource, options: AdaptOptions) -> ClassList:
    """As in torchvision, the classes are the folders directly inside the data."""
    root = Path(source.origin)
    folders = {name.partition("/")[0] for name in source.names if "/" in name}
    if len(folders) < 2 or {folder.lower() for folder in folders} <= _SPLITS:
        raise CogoError(
            f"{root}: it has neither a labels.csv nor a folder for each class. Point --data at "
            "the folder that holds the class folders, or give --labels."
        )
    classes = _from_labels(GivenClasses(source.origin, sorted(folders)), options, "folder names")
    for path in sorted(root.glob("[!.]*/")):
        if path.name not in classes.names:
            raise CogoError(
                f"{path}: it has no images, and if it is a class, it shifts the others' numbers. "
                f"Remove it, or {_LIST_THEM}."
            )
    in_class_order = [name for name in classes.names if name in folders]
    if in_class_order != sorted(folders):
        log.warning(
            "The folders are ordered as numbers. If the target was trained on torchvision's "
            "ImageFolder, which puts 10 before 2, %s.",
            _LIST_THEM,
        )
    return classes


def classes_of_labels(given: GivenClasses, options: AdaptOptions) -> ClassList:
    numberings = {value.numbering for value in given.values if isinstance(value, Numbered)}
    if not numberings or options.label_base is not None:
        return _from_labels(given, options, "labels")
    names = numberings.pop().names
    if sorted(names) != list(range(len(names))) or any(each.names != names for each in numberings):
        raise CogoError(f"{given.origin}: it has no one whole list of classes, so {_LIST_THEM}.")
    return _named([names[n] for n in sorted(names)], "the data's own class list", given, options)


def _from_labels(given: GivenClasses, options: AdaptOptions, kind: str) -> ClassList:
    values = {each.number if isinstance(each, Numbered) else each for each in given.values}
    numbers = {each: each if isinstance(each, int) else whole_number(each) for each in values}
    spellings = {number: str(each) for each, number in numbers.items() if number is not None}
    if None not in numbers.values():
        span = _class_numbers([*spellings, *(given.span or ())], given, options)
        order = f"the {kind} as numbers, from {span.start}"
        return ClassList([spellings.get(number, str(number)) for number in span], order)
    if any(isinstance(each, int) for each in values):
        raise CogoError(
            f"{given.origin}: some labels are numbers and some are names. Use one kind, or "
            f"{_LIST_THEM}."
        )
    return _named(sorted(map(str, values)), f"the {kind}, sorted", given, options)


def _named(names: list[str], order: str, given: GivenClasses, options: AdaptOptions) -> ClassList:
    if options.classes not in (None, len(names)):
        raise CogoError(
            f"{given.origin} names {len(names)} classes, and --classes {options.classes} does not "
            f"say which they are. In its place, {_LIST_THEM}."
        )
    return ClassList(names, order)


def _class_numbers(seen: Sequence[int], given: GivenClasses, options: AdaptOptions) -> range:
    low, high = min(seen), max(seen)
    base = options.label_base
    if base is None and low > 0 and given.base != 1:
        raise CogoError(
            f"{given.origin}: its classes run from {low} to {high}. Add --label-base 1 if the "
            "target's first class is written as 1, or --label-base 0 if it is 0."
        )
    first = (given.base or 0) if base is None else base
    numbers = range(first, first + options.classes if options.classes else high + 1)
    if low not in numbers or high not in numbers:
        raise CogoError(
            f"{given.origin}: its classes run from {low} to {high}, which is not within "
            f"{first} to {numbers.stop - 1}. Correct the labels, --label-base or --classes."
        )
    if len(numbers) > MAX_CLASSES:
        raise CogoError(f"{given.origin}: {high} is too large for a class index, so {_LIST_THEM}.")
    return numbers
