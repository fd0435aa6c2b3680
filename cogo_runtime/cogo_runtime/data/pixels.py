"""From one image's array, in any usual layout, to 8-bit RGB."""

import numpy as np
from PIL import Image

from cogo_engine.errors import CogoError
from cogo_runtime.data.images import as_shown

_CHANNELS = (1, 3, 4)
# Half a grey level: what rounding takes back into range.
_SLACK = 0.5 / 255


def channel_axis(place: str, shape: tuple[int, ...]) -> int | None:
    """None for a grey image without one."""
    if len(shape) == 2 and min(shape) > max(_CHANNELS):
        return None
    axes = [axis for axis in (0, 2) if len(shape) == 3 and shape[axis] in _CHANNELS]
    if len(axes) != 1 or 0 in shape:
        raise CogoError(
            f"{place}: an image has the shape {list(shape)}. Give each as [3, height, width], "
            "[height, width, 3] or [height, width], and over 4 pixels wide and high."
        )
    return axes[0]


def as_rgb_pixels(place: str, array: np.ndarray) -> np.ndarray:
    """uint8 [height, width, 3]."""
    axis = channel_axis(place, array.shape)
    if array.dtype.kind == "f":
        low, high = array.min(), array.max()
        if not (low > -_SLACK and high < 1 + _SLACK):
            remedy = "Give them before normalisation; each model applies its own."
            if low >= 0 and high > 10:
                remedy = "If they are grey levels from 0 to 255, convert them to uint8."
            raise CogoError(
                f"{place}: float pixels must lie in [0, 1], but these run from {low:.3g} to "
                f"{high:.3g}. {remedy}"
            )
        array = np.round(array.astype(np.float32) * 255).astype(np.uint8)
    elif array.dtype != np.uint8:
        raise CogoError(f"{place}: its pixels are {array.dtype}. Use uint8, or floats in [0, 1].")
    array = array[..., None] if axis is None else np.moveaxis(array, axis, 2)
    if array.shape[2] == 4:
        return np.asarray(as_shown(Image.fromarray(array)))
    return array if array.shape[2] == 3 else array.repeat(3, 2)
