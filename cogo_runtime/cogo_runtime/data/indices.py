"""From labels as they are given to a model's class indices."""

import logging
from collections.abc import Sequence
from functools import cache

from cogo_engine.errors import CogoError
from cogo_runtime.data.classes import Classes
from cogo_runtime.data.given import Given, GivenClasses, Numbered, Numbering
from cogo_runtime.data.table import whole_number

log = logging.getLogger("cogo")


class _UnclearError(Exception):
    """Its text follows "'a.png' has label"."""


def class_indices(
    given: GivenClasses, images: Sequence[str], classes: Classes, base: int | None, role: str
) -> list[int]:
    """`base` is the user's --label-base. `role` is what a value is called in messages."""
    reader = _Reader(given, classes, base)
    index_of = cache(reader.index)
    indices = []
    for place, (image, value) in enumerate(zip(images, given.values, strict=True)):
        try:
            indices.append(index_of(value))
        except _UnclearError as error:
            line = f", {given.lines[place]}" if given.lines else ""
            raise CogoError(f"{given.origin}{line}: '{image}' has {role} {error}") from None
    if role == "label" and base is not None and not reader.met_a_number:
        raise CogoError(f"{given.origin}: its labels are names, not numbers. Remove --label-base.")
    low, high = given.span or (0, 0)
    if base is None and given.base == 0 and low > 0 and high == classes.count:
        raise CogoError(
            f"{given.origin}: its numbers run from {low} to {high}, but {classes.model} has "
            f"classes 0 to {high - 1}. If they count from 1, add --label-base 1."
        )
    return indices


class _Reader:
    def __init__(self, given: GivenClasses, classes: Classes, base: int | None) -> None:
        self._classes, self._stated_base = classes, base
        # A model with a background class counts ImageNet's classes from 1 itself.
        is_open = given.base == 1 and classes.count == 1001
        self._implied_base = None if is_open else given.base
        self._is_the_models = cache(self._compare)
        self.met_a_number = False

    def index(self, value: Given) -> int:
        if isinstance(value, Numbered):
            return self._from_numbering(value)
        if isinstance(value, str):
            return self._from_name(value, "give class indices in a --labels file")
        return self._from_number(value, self._implied_base)

    def _from_number(self, number: int, implied_base: int | None) -> int:
        self.met_a_number = True
        base = implied_base if self._stated_base is None else self._stated_base
        model, count = self._classes.model, self._classes.count
        if base is None:
            raise _UnclearError(
                f"{number}, and nothing says whether such numbers count {model}'s classes from 0 "
                "or from 1. Add --label-base 0 or --label-base 1; if they are not classes, add "
                "--no-labels."
            )
        if not 0 <= number - base < count:
            remedy = "Correct it, or choose a model with the data's classes."
            if number in (0, count):
                remedy = f"If yours count from {1 - base}, give --label-base {1 - base}."
            raise _UnclearError(
                f"{number}, but {model} has classes {base} to {count - 1 + base}, counted from "
                f"{base}. {remedy}"
            )
        return number - base

    def _from_name(self, name: str, otherwise: str) -> int:
        classes = self._classes
        found = classes.find(name)
        if len(found) == 1:
            return found[0]
        if found:
            raise _UnclearError(
                f"'{name}', which could be {' or '.join(map(classes.describe, found))}. Use the "
                f"right one's synset as its name, or {otherwise}."
            )
        if (number := whole_number(name)) is not None:
            return self._from_number(number, None)
        if not classes.names:
            raise _UnclearError(
                f"'{name}', but {classes.model} does not name its classes. List them in its order "
                f"in a --class-names file, or {otherwise}."
            )
        raise _UnclearError(
            f"'{name}', which is not a class of {classes.model}.{classes.suggestion(name)} "
            f"Correct it, give the model's names in a --class-names file, or {otherwise}."
        )

    def _from_numbering(self, value: Numbered) -> int:
        names = value.numbering.names
        is_wrapped = value.numbering.is_wrapped
        if self._stated_base is not None and (is_wrapped or not _is_numerals(value.numbering)):
            return self._from_number(value.number, None)
        if is_wrapped and not self._is_the_models(value.numbering):
            raise _UnclearError(
                f"{value.number}, from a wrapper around a data set that numbers its {len(names)} "
                f"classes otherwise than {self._classes.model}. If the wrapper passes those "
                "numbers on, give it that data set's class_to_idx; if it gives the model's, pass "
                "label_base=0."
            )
        otherwise = "add --label-base 0 if the data's numbers are the model's own"
        if value.number not in names:
            raise _UnclearError(
                f"{value.number}, which is none of the data's {len(names)} classes. Correct it, "
                f"or {otherwise}."
            )
        if self._is_the_models(value.numbering):
            return self._from_number(value.number, 0)
        return self._from_name(names[value.number], otherwise)

    def _compare(self, numbering: Numbering) -> bool:
        """Whether the numbers are the model's, which settles names such as 'crane'."""
        classes, names = self._classes, numbering.names
        if sorted(names) != list(range(classes.count)):
            return False
        if classes.names:
            found = {number: classes.find(name) for number, name in names.items()}
            known = [number in each for number, each in found.items() if each]
            return all(known) and len(known) >= 0.9 * len(names)
        if _is_numerals(numbering):  # sorted as text, '10' comes before '2'
            return all(whole_number(name) == number for number, name in names.items())
        log.info("%s does not name its classes, so the data's order is taken", classes.model)
        return True


@cache
def _is_numerals(numbering: Numbering) -> bool:
    return all(whole_number(name) is not None for name in numbering.names.values())
