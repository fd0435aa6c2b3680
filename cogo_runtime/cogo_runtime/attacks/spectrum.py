"""Commonality enhancement (CE): Eq. 2 to 5 of the paper."""

import math
from dataclasses import dataclass
from functools import lru_cache

import torch
from torch import Tensor


@lru_cache(maxsize=16)
def _dct_matrix(length: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    """The orthonormal DCT-II, as [frequency, position]."""
    index = torch.arange(length, dtype=torch.float64)
    matrix = torch.cos(math.pi * index[:, None] * (index + 0.5) / length) * math.sqrt(2 / length)
    matrix[0] /= math.sqrt(2)
    return matrix.to(device, dtype)


def _dct_matrices(planes: Tensor) -> tuple[Tensor, Tensor]:
    height, width = (_dct_matrix(n, planes.dtype, planes.device) for n in planes.shape[-2:])
    return height, width


def dct(images: Tensor) -> Tensor:
    vertical, horizontal = _dct_matrices(images)
    return vertical @ (images @ horizontal.T)


def idct(spectra: Tensor) -> Tensor:
    vertical, horizontal = _dct_matrices(spectra)
    return vertical.T @ (spectra @ horizontal)


@dataclass(frozen=True)
class CommonalityEnhancement:
    gamma: float
    sigma: float
    mask_floor: float
    mask_spread: float
    mask_ramp: float
    orthonormal_energy: bool

    def draw(self, generator: torch.Generator, samples: int, shape: torch.Size) -> Tensor:
        """[sample, 0] is standard normal and [sample, 1] uniform, one for each DCT coefficient."""
        draws = torch.empty(2, samples, *shape, device=generator.device)
        draws[0].normal_(generator=generator)
        draws[1].uniform_(generator=generator)
        return draws.transpose(0, 1)

    def __call__(self, images: Tensor, draws: Tensor) -> Tensor:
        normal, uniform = draws.unbind(2)
        # Eq. 2. The orthonormal DCT of white noise is white noise, so the samples share one DCT.
        spectrum = torch.add(dct(images), normal, alpha=self.sigma)
        enhanced = torch.addcmul(
            spectrum, spectrum, self._energy(spectrum), value=self.gamma
        )  # Eq. 4
        return idct(enhanced * self._mask(uniform))  # Eq. 5

    def _energy(self, spectrum: Tensor) -> Tensor:
        """Eq. 3: each magnitude as a share of its channel's largest."""
        magnitude = spectrum.abs()
        if not self.orthonormal_energy:
            # The unnormalised DCT differs, but for a constant, only in its zero frequencies.
            magnitude[..., 0, :] *= math.sqrt(2)
            magnitude[..., :, 0] *= math.sqrt(2)
        return magnitude / magnitude.amax((-2, -1), keepdim=True).clamp_min(1e-30)

    def _mask(self, uniform: Tensor) -> Tensor:
        """HFA's M, whose random part widens with frequency along each axis."""
        vertical, horizontal = (
            torch.linspace(self.mask_ramp, 1, n, dtype=uniform.dtype, device=uniform.device)
            for n in uniform.shape[-2:]
        )
        return self.mask_floor + uniform * (self.mask_spread * vertical.outer(horizontal))
