"""Images in a .npy or .npz file."""

import math
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from cogo_engine.errors import CogoError
from cogo_runtime.data.given import GivenClasses, given_values, in_order
from cogo_runtime.data.images import Picture, UnreadableError, check_pixels
from cogo_runtime.data.npy import StoredArray, npz_arrays
from cogo_runtime.data.pixels import as_rgb_pixels, channel_axis
from cogo_runtime.data.source import Cursor, Source, check_count, position_name

_SPLIT = "(?:train|val|valid|test)"
# The first pattern that any array's name fits decides. np.savez calls its second array arr_1.
_LABEL_KEYS = (rf"(?:{_SPLIT}_?)?(?:y|labels?)(?:_?{_SPLIT})?", "targets?", "arr_1")
_GOAL_KEYS = ("target(?:ed)?_?(?:labels?|class(?:es)?)",)


class ArraySource(Source):
    def __init__(self, path: Path) -> None:
        self.origin = str(path)
        self._arrays = npz_arrays(path) if path.suffix.lower() == ".npz" else {}
        images = self._image_array() if path.suffix.lower() == ".npz" else StoredArray(path)
        images.refuse_objects()
        count, *shape = images.shape or (0,)
        check_count(path, count)
        axis = channel_axis(images.origin, tuple(shape))
        try:
            check_pixels(math.prod(side for n, side in enumerate(shape) if n != axis))
        except UnreadableError as error:
            raise CogoError(f"{images.origin}: each image is {error}. Shrink them.") from error
        self.names = list(map(position_name, range(count)))
        self._rows = Cursor(images.rows_from)

    def read(self, positions: Sequence[int]) -> Iterator[Picture]:
        return (as_rgb_pixels(self.place(each), self._rows.take(each)) for each in positions)

    def labels(self, positions: Sequence[int]) -> GivenClasses | None:
        return self._classes(_LABEL_KEYS, positions)

    def goals(self, positions: Sequence[int]) -> GivenClasses | None:
        return self._classes(_GOAL_KEYS, positions)

    def _image_array(self) -> StoredArray:
        found = [key for key, array in self._arrays.items() if len(array.shape) >= 3]
        if len(found) == 1:
            return self._arrays[found[0]]
        if "images" in found:
            return self._arrays["images"]
        held = ", ".join(f"{key} {list(array.shape)}" for key, array in self._arrays.items())
        raise CogoError(
            f"{self.origin}: {'several' if found else 'none'} of its arrays could be the images: "
            f"{held or 'it is empty'}. Save it with np.savez(file, images=..., labels=...)."
        )

    def _classes(self, patterns: Sequence[str], positions: Sequence[int]) -> GivenClasses | None:
        for pattern in patterns:
            found = [key for key in self._arrays if re.fullmatch(pattern, key.lower())]
            if len(found) > 1:
                raise CogoError(
                    f"{self.origin}: its classes could be '{found[0]}' or '{found[1]}'. Save the "
                    "right ones as a .npy file, and give that as --labels."
                )
            if found:
                array = self._arrays[found[0]]
                values = given_values(array.origin, array.whole())
                return in_order(self.origin, values, len(self.names), positions)
        return None
