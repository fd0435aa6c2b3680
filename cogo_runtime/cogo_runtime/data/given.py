"""Labels and goals as the data gives them, before a model's classes give them meaning."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from cogo_engine.errors import CogoError

# Best first. Each is in lower case, with only its letters and digits.
LABEL_HEADERS = (
    *("label", "class", "truelabel", "labels", "classid", "classindex", "classidx", "labelid"),
    *("finelabel", "predictionstring", "synset", "wnid", "classname", "labelname"),
)
GOAL_HEADERS = ("targetedlabel", "targetlabel", "targetclass", "target")


@dataclass(frozen=True, eq=False)
class Numbering:
    """A data set's own numbers for its classes, which need not be the model's."""

    names: Mapping[int, str]
    is_wrapped: bool = False
    """The labels come through a user's wrapper, which may or may not renumber them."""


class Numbered(NamedTuple):
    number: int
    numbering: Numbering


Given = int | str | Numbered


@dataclass(frozen=True)
class GivenClasses:
    origin: str
    values: Sequence[Given]
    """One for each image that was asked for."""
    base: int | None = 0
    """The number of the first class, or None where the data leaves that open."""
    lines: Sequence[str] = ()
    span: tuple[int, int] | None = None
    """The lowest and highest number in the whole file."""


def given_values(origin: str, array: np.ndarray) -> list[int | str]:
    """From class numbers, class names or one-hot rows."""
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    if array.ndim == 1 and array.dtype.kind in "US":
        return array.astype(str).tolist()
    if array.dtype.kind in "biuf":
        if array.ndim == 2 and ((array == 1).sum(1) == 1).all() and array.sum() == len(array):
            return array.argmax(1).tolist()
        if array.ndim == 1 and np.isfinite(array).all() and (array == array.round()).all():
            return array.astype(np.int64).tolist()
    raise CogoError(
        f"{origin}: its labels are {array.dtype} of shape {list(array.shape)}, and not one class "
        "for each image. Give whole numbers, class names or one-hot rows, with none missing."
    )


def in_order(
    origin: str, values: Sequence[Given], images: int, positions: Sequence[int]
) -> GivenClasses:
    """From a list with a class for each of the data's images."""
    if len(values) != images:
        raise CogoError(
            f"{origin}: it has {len(values)} labels for {images} images. Give one for each image, "
            "in their order."
        )
    return GivenClasses(origin, [values[each] for each in positions], span=span_of(values))


def span_of(values: Iterable[Given]) -> tuple[int, int] | None:
    numbers = [value for value in values if isinstance(value, int)]
    return (min(numbers), max(numbers)) if numbers else None
