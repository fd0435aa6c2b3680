"""The labelled images that candidates are tried on."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from cogo_engine.errors import CogoError
from cogo_runtime.data.classes import ModelClasses
from cogo_runtime.data.image_set import FoundImages, ImageSet
from cogo_runtime.inspection.candidate import Reading, Size

log = logging.getLogger("cogo")

MOST_IMAGES = 512
_FEWEST_IMAGES = 8
_USUAL_SIDE = 224
_LARGEST_SIDE = 512


@dataclass(frozen=True)
class Sample:
    """In a shuffled order, so that any first part of it is a fair sample too."""

    pixels: np.ndarray
    labels: dict[Reading, np.ndarray]
    """For each reading whose classes can hold them."""
    is_trimmed: bool
    """Whether some images had other proportions, and lost their ends."""

    @property
    def size(self) -> Size:
        return self.pixels.shape[2], self.pixels.shape[3]


def own_size(found: FoundImages) -> Size | None:
    """The images' size, if they seem to have been prepared for a model already."""
    size = found.common_size()
    return size if size and size[0] == size[1] <= _LARGEST_SIDE else None


def take_sample(
    found: FoundImages, model: Path, readings: list[Reading], names: list[str] | None, size: Size
) -> Sample:
    labelled = _labelled(found, model, readings, names)
    images = next(iter(labelled.values()))
    if len(images.names) < _FEWEST_IMAGES or len({*(images.labels or ())}) < 2:
        raise CogoError(
            f"{images.source.origin}: telling conventions apart takes at least {_FEWEST_IMAGES} "
            "images, of two classes or more. Give a few hundred, and check --limit."
        )
    places = np.random.default_rng(0).permutation(len(images.names))[:MOST_IMAGES]
    # Read in the data's order, which an archive serves much faster.
    height, width = _clean_size(found, size)
    pixels = images.take(sorted(places)).load(slice(None), (height, width))
    is_trimmed = any(rows * width != columns * height for rows, columns in found.sizes())
    labels = {reading: np.array(each.labels)[places] for reading, each in labelled.items()}
    return Sample(pixels[places.argsort().argsort()], labels, is_trimmed)


def _clean_size(found: FoundImages, size: Size) -> Size:
    """As in a run, where a small model gets images that were fitted to a surrogate's size."""
    if found.common_size() == size:
        return size
    scale = max(1, _USUAL_SIDE / min(size))
    return own_size(found) or (round(size[0] * scale), round(size[1] * scale))


def _labelled(
    found: FoundImages, model: Path, readings: list[Reading], names: list[str] | None
) -> Mapping[Reading, ImageSet]:
    labelled, failures = {}, []
    for reading in sorted(readings, key=lambda each: -each.share):
        try:
            with _quietly():
                images = found.labelled_for([ModelClasses(str(model), reading.classes, names)])
        except CogoError as error:
            failures.append(error)
            continue
        if images.labels is not None:
            labelled[reading] = images
    if labelled:
        return labelled
    if failures:
        raise failures[0]
    raise CogoError(
        f"The images have no labels in the classes of {model}, and only right answers show how "
        "it is fed. Add --labels, or for class folders list its classes in a --class-names file."
    )


@contextmanager
def _quietly() -> Iterator[None]:
    """What is logged of labels is meant for a run, and most of these readings are wrong."""
    level = log.level
    log.setLevel(logging.ERROR)
    try:
        yield
    finally:
        log.setLevel(level)
