"""How an 8-bit RGB image becomes a model's input."""

from dataclasses import asdict, dataclass
from functools import lru_cache
from typing import Any, Literal

import numpy as np
import torch
from PIL import Image
from torch import Tensor

Interpolation = Literal["nearest", "bilinear", "bicubic", "lanczos"]
Channels = Literal["rgb", "bgr", "grey"]
Resize = Literal["stretch", "shorter-side"]

_MOST_SURPLUS = 20
"""Of a longer strip only the centre is resized, which can differ by a grey level."""


@dataclass(frozen=True)
class Preprocessing:
    """Resize to `size / crop`, keep the centre, then (pixel / 255 * pixel_range - mean) / std."""

    size: tuple[int, int]
    mean: tuple[float, ...] = (0.0,)
    std: tuple[float, ...] = (1.0,)
    pixel_range: float = 1.0
    channels: Channels = "rgb"
    interpolation: Interpolation = "bicubic"
    crop: float = 1.0
    resize: Resize = "stretch"

    def settings(self) -> dict[str, Any]:
        """For records and hashes. Stored runs know `stretch` by the absence of `resize`."""
        return {key: value for key, value in asdict(self).items() if value != "stretch"}

    @property
    def shape(self) -> tuple[int, int, int]:
        return (1 if self.channels == "grey" else 3, *self.size)

    def __call__(self, images: Tensor, device: torch.device) -> Tensor:
        """uint8 NCHW RGB to float32 NCHW, in the model's channel order."""
        if images.shape[2:] != self.size or self.crop != 1 or self.channels == "grey":
            pixels = images.permute(0, 2, 3, 1).cpu().numpy()
            resized = np.stack([self._resize(image) for image in pixels])
            images = torch.from_numpy(resized).permute(0, 3, 1, 2)
        images = images.to(device)
        if self.channels == "bgr":
            images = images.flip(1)
        mean: Any = _per_channel(self.mean, device)
        std: Any = _per_channel(self.std, device)
        values: Any
        if device.type == "cpu":
            # PyTorch's threads would spin for milliseconds afterwards, on ONNX Runtime's cores.
            values, mean, std = (
                images.numpy().astype(np.float32, order="C"),
                mean.numpy(),
                std.numpy(),
            )
        else:
            values = images.to(torch.float32, memory_format=torch.contiguous_format, copy=True)
        values /= 255 / self.pixel_range
        values -= mean
        values /= std
        return torch.as_tensor(values)

    def _resize(self, pixels: np.ndarray) -> np.ndarray:
        # Pillow rather than torch, so that timm's own pipeline gives the very same pixels.
        height, width = self.size
        outer_height, outer_width = int(height / self.crop), int(width / self.crop)
        image = Image.fromarray(pixels).convert("L" if self.channels == "grey" else "RGB")
        resampling = Image.Resampling[self.interpolation.upper()]
        if self.resize == "shorter-side":
            outer_height, outer_width = (
                max(outer_height, outer_width * image.height // image.width),
                max(outer_width, outer_height * image.width // image.height),
            )
        top, left = round((outer_height - height) / 2), round((outer_width - width) / 2)
        if max(outer_height / height, outer_width / width) > _MOST_SURPLUS:
            scale = image.width / outer_width, image.height / outer_height
            box = np.multiply((left, top, left + width, top + height), scale * 2)
            return np.atleast_3d(np.asarray(image.resize((width, height), resampling, tuple(box))))
        resized = np.atleast_3d(np.asarray(image.resize((outer_width, outer_height), resampling)))
        return resized[top : top + height, left : left + width]


@lru_cache(maxsize=64)
def _per_channel(values: tuple[float, ...], device: torch.device) -> Tensor:
    """Kept, since each upload to a GPU waits for it."""
    return torch.tensor(values, dtype=torch.float32, device=device).view(-1, 1, 1)
