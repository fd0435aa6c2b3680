"""Several images: uint8 [images, 3, H, W], or if sizes differ an array of [3, H, W] arrays."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

import numpy as np

OWN_SIZE = (0, 0)
"""In place of a height and width: each image keeps its own."""


def pack(images: Sequence[np.ndarray]) -> np.ndarray:
    if len({image.shape for image in images}) == 1:
        return np.stack(images)
    return np.fromiter(images, object, len(images))


def by_size(images: np.ndarray) -> Iterator[tuple[list[int], np.ndarray]]:
    """The places of the images of each size, and those images as one array."""
    if images.dtype != object:
        yield list(range(len(images))), images
        return
    places = defaultdict(list)
    for place, image in enumerate(images):
        places[image.shape].append(place)
    for alike in places.values():
        yield alike, np.stack(list(images[alike]))


def map_by_size(
    work: Callable[[list[int], np.ndarray], np.ndarray], images: np.ndarray
) -> np.ndarray:
    """`work` gives a row or an image for each of `by_size`'s. The result keeps their order."""
    results = {}
    for places, alike in by_size(images):
        if len(places) == len(images):
            return work(places, alike)
        results |= dict(zip(places, work(places, alike), strict=True))
    return pack([results[place] for place in range(len(images))])


def describe_size(size: tuple[int, int]) -> str:
    return "their own size" if size == OWN_SIZE else "{}x{}".format(*size)
