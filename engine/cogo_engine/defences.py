"""Input transformations that a deployed system puts in front of its model."""

import hashlib
import io
from collections.abc import Sequence
from typing import Annotated, Literal

import numpy as np
import torch
from PIL import Image
from pydantic import BaseModel, ConfigDict, Field
from torch import Tensor


class _Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class Jpeg(_Settings):
    kind: Literal["jpeg"] = "jpeg"
    quality: Annotated[int, Field(ge=1, le=100)] = 75

    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        encoded = io.BytesIO()
        Image.fromarray(pixels).save(encoded, "JPEG", quality=self.quality)
        return np.asarray(Image.open(encoded, formats=["JPEG"]))


class BitDepth(_Settings):
    kind: Literal["bit-depth"] = "bit-depth"
    bits: Annotated[int, Field(ge=1, le=7)] = 4

    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        step = 255 / (2**self.bits - 1)
        return np.round(np.round(np.arange(256) / step) * step).astype(np.uint8)[pixels]


class ResizeAndPad(_Settings):
    """Enlarges by a random factor up to `ratio`, at a random place on a black canvas."""

    kind: Literal["resize-pad"] = "resize-pad"
    ratio: Annotated[float, Field(gt=1, le=2)] = 1.1

    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        # Seeded by the picture: any change to it draws afresh, and a rerun draws the same.
        seed = hashlib.sha256(pixels.tobytes()).digest()
        generator, image = np.random.default_rng(list(seed)), Image.fromarray(pixels)
        factor = generator.uniform(1, self.ratio)
        outer, inner = (
            np.round(np.multiply(image.size, by)).astype(int) for by in (self.ratio, factor)
        )
        canvas = Image.new("RGB", tuple(outer))
        corner = generator.integers(outer - inner + 1)
        canvas.paste(image.resize(tuple(inner), Image.Resampling.BILINEAR), tuple(corner))
        return np.asarray(canvas)


Defence = Annotated[Jpeg | BitDepth | ResizeAndPad, Field(discriminator="kind")]


def defend(images: Tensor, defences: Sequence[Defence]) -> Tensor:
    """uint8 NCHW RGB, through each defence in turn."""
    pictures = list(images.permute(0, 2, 3, 1).cpu().numpy())
    for defence in defences:
        pictures = [defence(np.ascontiguousarray(picture)) for picture in pictures]
    return torch.from_numpy(np.stack(pictures)).permute(0, 3, 1, 2)
