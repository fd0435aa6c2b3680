"""From an image file to 8-bit RGB pixels at the attack's size."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from cogo_engine.errors import CogoError, brief

MAX_PIXELS = 150_000_000

# HEIC and HEIF cannot be read, but are listed so that they are refused rather than passed over.
IMAGE_SUFFIXES = (
    *(".png", ".jpg", ".jpeg", ".jfif", ".mpo", ".webp", ".bmp", ".gif", ".tif", ".tiff"),
    *(".ppm", ".pgm", ".avif", ".heic", ".heif"),
)
_FORMATS = ("PNG", "JPEG", "WEBP", "BMP", "GIF", "TIFF", "PPM", "AVIF")

# MAX_PIXELS is the limit here; Pillow's warning at a lower count would only be noise.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


@contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    try:
        with Image.open(path, formats=_FORMATS) as image:
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            yield image
    except Image.DecompressionBombError as error:
        raise CogoError(f"{path}: over {MAX_PIXELS:,} pixels. Shrink or remove it.") from error
    except (OSError, ValueError, SyntaxError) as error:
        raise CogoError(
            f"{path}: cannot be read as an image: {brief(error)}. "
            "Replace it with a whole PNG or JPEG file, or move it out of the folder."
        ) from error


def stored_size(path: Path) -> tuple[int, int]:
    """Height and width, from the header alone."""
    with _opened(path) as image:
        return image.height, image.width


def load_image(path: Path, size: tuple[int, int]) -> np.ndarray:
    """uint8 [3, height, width]: the largest centred part of that shape, resized to fit."""
    height, width = size
    with _opened(path) as stored:
        image = _as_rgb(ImageOps.exif_transpose(stored), stored.format)
    if image.size != (width, height):
        image = ImageOps.fit(image, (width, height), Image.Resampling.BICUBIC)
    return np.asarray(image).transpose(2, 0, 1)


def _as_rgb(image: Image.Image, format: str | None) -> Image.Image:
    if image.mode.startswith("I;16") or (format, image.mode) == ("PPM", "I"):
        # Pillow's own conversion clips at 255, which turns the picture white.
        image = Image.fromarray(np.round(np.asarray(image) / 257).astype(np.uint8))
    elif image.mode in ("I", "F"):
        raise ValueError("its 32-bit pixels have no defined black and white")
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    return image.convert("RGB")
