"""Random numbers that belong to an image, so that its batch and position change nothing."""

import hashlib
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from cogo_engine.hashing import hash_values


class ImageRandomness:
    """Streams keyed by the seed, an image's pixels and what the numbers are for."""

    def __init__(self, images: Tensor, seed: int, device: torch.device) -> None:
        self._images, self._seed, self._device = images, seed, device

    def __len__(self) -> int:
        return len(self._images)

    @cached_property
    def _keys(self) -> list[tuple[int, str]]:
        images = self._images.cpu().numpy()
        return [(self._seed, hashlib.sha256(image.tobytes()).hexdigest()) for image in images]

    def generators(self, *purpose: str | int) -> list[torch.Generator]:
        """A fresh generator for each image."""
        return [torch.Generator(self._device).manual_seed(seed) for seed in self._seeds(purpose)]

    def numpy_generators(self, *purpose: str | int) -> list[np.random.Generator]:
        return list(map(np.random.default_rng, self._seeds(purpose)))

    def _seeds(self, purpose: tuple[str | int, ...]) -> list[int]:
        return [int(hash_values(key, purpose)[:15], 16) for key in self._keys]


def random_signs(generator: torch.Generator, shape: torch.Size) -> Tensor:
    return torch.randint(2, shape, generator=generator, device=generator.device) * 2.0 - 1


def random_uniform(generator: torch.Generator, shape: torch.Size) -> Tensor:
    return torch.rand(shape, generator=generator, device=generator.device) * 2 - 1
