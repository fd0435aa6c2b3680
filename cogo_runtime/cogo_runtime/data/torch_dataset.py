"""Images from a map-style data set, such as a torch `Dataset`."""

from bisect import bisect_right
from collections.abc import Callable, Iterator, Mapping, Sequence, Sized
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from torch import Tensor
from torch.utils.data import ConcatDataset, Subset

from cogo_engine.errors import CogoError, brief
from cogo_runtime.data.given import Given, GivenClasses, Numbered, Numbering, given_values
from cogo_runtime.data.images import Picture, UnreadableError, as_shown, faults_as_unreadable
from cogo_runtime.data.pixels import as_rgb_pixels
from cogo_runtime.data.source import Source, check_count, distinct_names, position_name

_IMAGE_KEYS = ("image", "img", "pixel_values")
_LABEL_KEYS = ("label", "labels", "fine_label", "target")
# A flip with probability 1/2 goes unnoticed here once in 65,000 runs, and is caught on loading.
_READ_TWICE = 16


class DatasetSource(Source):
    read_ahead = 8

    def __init__(self, dataset: Any) -> None:
        self._dataset, self.origin = dataset, f"the {type(dataset).__name__}"
        check_count(self.origin, len(dataset))
        self.names = distinct_names(
            (_name_of(*_innermost(dataset, position)), f"item{position_name(position)}")
            for position in range(len(dataset))
        )
        self._labels: dict[int, Given | None] = {}
        self._numberings: dict[int, Numbering | None] = {}
        self._refuse_randomness()

    def read(self, positions: Sequence[int]) -> Iterator[Picture]:
        return map(self._picture, positions)

    def labels(self, positions: Sequence[int]) -> GivenClasses | None:
        """Of images that have been read, since an item's label comes with its pixels."""
        values = [label for each in positions if (label := self._labels[each]) is not None]
        if values and len(values) < len(positions):
            raise CogoError(
                f"{self.origin}: only {len(values)} of {len(positions)} items have a label. Give "
                "each one, or pass no_labels=True."
            )
        return GivenClasses(self.origin, values) if values else None

    def _refuse_randomness(self) -> None:
        for turn in range(_READ_TWICE):
            position = turn % len(self.names)
            first, second = self._picture(position), self._picture(position)
            both_read = isinstance(first, np.ndarray) and isinstance(second, np.ndarray)
            if both_read and not np.array_equal(np.asarray(first), np.asarray(second)):
                raise CogoError(
                    f"{self.place(position)}: it has other pixels each time it is read. Remove "
                    "random augmentation from the data set's transform."
                )

    def _picture(self, position: int) -> Picture:
        place = self.place(position)
        try:
            image, label = _split(self._item(position))
            if isinstance(image, Image.Image):
                with faults_as_unreadable():
                    pixels = np.asarray(as_shown(image))
            elif isinstance(image, Tensor | np.ndarray):
                pixels = as_rgb_pixels(place, _as_array(image))
            else:
                raise CogoError(
                    f"{place}: it is a {type(image).__name__}. Give each item as (image, label), "
                    "with a PIL image, a tensor or an array."
                )
        except UnreadableError as error:
            return error
        self._labels[position] = None if label is None else self._given(position, label)
        return pixels

    def _item(self, position: int) -> Any:
        try:
            return self._dataset[position]
        except (OSError, Image.DecompressionBombError):
            with faults_as_unreadable():
                raise
        except Exception as error:
            raise CogoError(
                f"{self.place(position)}: the data set raised {type(error).__name__}: "
                f"{brief(error)}. Check that dataset[{position}] works."
            ) from error

    def _given(self, position: int, label: object) -> Given:
        (value,) = given_values(self.place(position), _as_array(label)[None])
        holder, _ = _innermost(self._dataset, position)
        if id(holder) not in self._numberings:
            self._numberings[id(holder)] = _numbering_of(holder)
        numbering = self._numberings[id(holder)]
        return Numbered(value, numbering) if numbering and isinstance(value, int) else value


def _split(item: Any) -> tuple[object, object]:
    if isinstance(item, Mapping):
        image = next((item[key] for key in _IMAGE_KEYS if key in item), item)
        return image, next((item[key] for key in _LABEL_KEYS if key in item), None)
    if isinstance(item, tuple | list) and item:
        return item[0], item[1] if len(item) > 1 else None
    return item, None


def _as_array(values: object) -> np.ndarray:
    if isinstance(values, Tensor):
        # NumPy has no bf16. A copy, since a data set may fill one buffer again for each item.
        values = (values.float() if values.is_floating_point() else values).numpy(force=True)
    return np.array(values)


def _innermost(dataset: Any, position: int) -> tuple[Any, int]:
    """The data set that holds an item and knows its file and classes, and its place there."""
    if isinstance(dataset, Subset):
        return _innermost(dataset.dataset, int(dataset.indices[position]))
    if isinstance(dataset, ConcatDataset):
        part = bisect_right(dataset.cumulative_sizes, position)
        start = dataset.cumulative_sizes[part - 1] if part else 0
        return _innermost(dataset.datasets[part], position - start)
    return dataset, position


def _name_of(dataset: Any, position: int) -> str:
    """torchvision's folder data sets list their files."""
    match getattr(dataset, "samples", None), getattr(dataset, "root", None):
        case list(samples), str() | Path() as root if len(samples) == len(dataset):
            match samples[position]:
                case str(file), _ if Path(file).is_relative_to(root):
                    return Path(file).relative_to(root).as_posix()
    return position_name(position)


def _numbering_of(dataset: Any) -> Numbering | None:
    """None if the data set names no classes, or its target_transform gives them other numbers."""
    names = _class_names(dataset)
    if not names:
        held = (each for each in getattr(dataset, "__dict__", {}).values() if _is_indexed(each))
        inner = next(filter(None, (_class_names(_innermost(each, 0)[0]) for each in held)), None)
        return Numbering(inner, is_wrapped=True) if inner else None
    transform = getattr(dataset, "target_transform", None)
    if transform and any(_transformed(transform, number) != [number] for number in names):
        return None
    return Numbering(names)


def _is_indexed(value: object) -> bool:
    return isinstance(value, Sized) and hasattr(value, "__getitem__")


def _transformed(transform: Callable[[int], object], number: int) -> list[int | str] | None:
    try:
        return given_values("target_transform", _as_array(transform(number))[None])
    except Exception:  # it may know only the classes that are in use
        return None


def _class_names(dataset: Any) -> dict[int, str]:
    """Where torchvision and Hugging Face keep them."""
    for attribute in ("wnid_to_idx", "class_to_idx"):
        if isinstance(numbers := getattr(dataset, attribute, None), Mapping):
            return {number: str(name) for name, number in numbers.items()}
    names = getattr(dataset, "classes", None)
    if isinstance(features := getattr(dataset, "features", None), Mapping):
        names = getattr(_split(features)[1], "names", None)
    return dict(enumerate(map(str, names))) if isinstance(names, list | tuple) else {}
