"""From a stored picture to 8-bit RGB pixels at the attack's size."""

import hashlib
import io
import warnings
from collections.abc import Container, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from cogo_engine.errors import brief
from cogo_runtime.data.batches import OWN_SIZE

MAX_PIXELS = 150_000_000

# HEIC and HEIF cannot be read, but are listed so that they are refused rather than passed over.
IMAGE_SUFFIXES = (
    *(".png", ".jpg", ".jpeg", ".jfif", ".mpo", ".webp", ".bmp", ".gif", ".tif", ".tiff"),
    *(".ppm", ".pgm", ".avif", ".heic", ".heif"),
)
_FORMATS = ("PNG", "JPEG", "WEBP", "BMP", "GIF", "TIFF", "PPM", "AVIF")
_ENDINGS = {"PNG": b"IEND\xaeB`\x82", "JPEG": b"\xff\xd9", "MPO": b"\xff\xd9"}

# MAX_PIXELS is the limit here; Pillow's warning at a lower count would only be noise.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


class UnreadableError(Exception):
    """One image is at fault, and the others may be fine. Its text is the cause."""


Picture = str | bytes | np.ndarray | UnreadableError
"""A file's path, a file's bytes, uint8 [height, width, 3], or why there is none of these."""


class Inspection(NamedTuple):
    hash: str
    size: tuple[int, int] | None
    """Height and width as stored. None for a file that was trusted, and so not parsed."""


def inspect_picture(
    picture: Picture, trusted: Container[str] = (), decode: bool = False
) -> Inspection:
    """Reads the header, unless the hash is `trusted`; and the pixels too, if asked or in doubt."""
    if isinstance(picture, np.ndarray):
        return Inspection(_hash_pixels(picture), (picture.shape[0], picture.shape[1]))
    with _file_of(picture) as file:
        content_hash = _hash_file(file)
        if content_hash in trusted:
            return Inspection(content_hash, None)
        file.seek(max(0, file.seek(0, io.SEEK_END) - 8))
        ending = file.read()
        with _parsed(file) as image:
            size = image.height, image.width
            # Most files with another ending are cut short, but some only carry extra data.
            if decode or not ending.endswith(_ENDINGS.get(image.format or "", b"")):
                as_shown(image)
        return Inspection(content_hash, size)


def load_picture(picture: Picture, size: tuple[int, int]) -> tuple[str, np.ndarray]:
    """Its hash, and uint8 [3, height, width]: the largest centred part of that shape, resized."""
    if isinstance(picture, np.ndarray):
        content_hash, image = _hash_pixels(picture), Image.fromarray(picture)
    else:
        with _file_of(picture) as file:
            content_hash = _hash_file(file)
            with _parsed(file) as stored:
                image = as_shown(stored)
    height, width = size
    if size != OWN_SIZE and image.size != (width, height):
        image = ImageOps.fit(image, (width, height), Image.Resampling.BICUBIC)
    return content_hash, np.asarray(image).transpose(2, 0, 1)


def as_shown(stored: Image.Image) -> Image.Image:
    """Upright, in 8-bit RGB, and on white."""
    check_pixels(stored.width * stored.height)
    image = ImageOps.exif_transpose(stored)
    if image.mode.startswith("I;16") or (stored.format, image.mode) == ("PPM", "I"):
        # Pillow's own conversion clips at 255, which turns the picture white.
        image = Image.fromarray(np.round(np.asarray(image) / 257).astype(np.uint8))
    elif image.mode in ("I", "F"):
        raise ValueError("its 32-bit pixels have no defined black and white")
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    return image.convert("RGB")


def check_pixels(count: int) -> None:
    if count > MAX_PIXELS:
        raise _too_large()


@contextmanager
def faults_as_unreadable() -> Iterator[None]:
    try:
        yield
    except (UnreadableError, MemoryError):
        raise
    except Image.DecompressionBombError as error:
        raise _too_large() from error
    except Exception as error:  # Pillow's parsers raise many kinds on damaged files
        is_foreign = isinstance(error, UnidentifiedImageError)
        cause = "it is empty, damaged or in another format" if is_foreign else brief(error)
        raise UnreadableError(f"cannot be read as an image: {cause}") from error


def _too_large() -> UnreadableError:
    return UnreadableError(f"over {MAX_PIXELS:,} pixels")


@contextmanager
def _file_of(picture: str | bytes | UnreadableError) -> Iterator[io.BytesIO | io.BufferedReader]:
    if isinstance(picture, UnreadableError):
        raise picture
    with (
        faults_as_unreadable(),
        io.BytesIO(picture) if isinstance(picture, bytes) else open(picture, "rb") as file,  # noqa: PTH123
    ):
        yield file


def _parsed(file: io.BytesIO | io.BufferedReader) -> Image.Image:
    image = Image.open(file, formats=_FORMATS)
    check_pixels(image.width * image.height)
    return image


def _hash_file(file: io.BytesIO | io.BufferedReader) -> str:
    """`hashlib.file_digest` takes longer to clear its buffer than to hash a small picture."""
    digest = hashlib.sha256()
    while block := file.read(1 << 16):
        digest.update(block)
    return digest.hexdigest()


def _hash_pixels(pixels: np.ndarray) -> str:
    digest = hashlib.sha256(str(pixels.shape).encode())
    digest.update(np.ascontiguousarray(pixels).data)
    return digest.hexdigest()
