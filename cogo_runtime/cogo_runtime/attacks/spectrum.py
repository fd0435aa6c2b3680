"""Commonality enhancement (CE): Eq. 2 to 5 of the paper."""

import math
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

from cogo_runtime.attacks.method import State, View

Energy = Literal["max", "log", "dc", "ac"]
DctScaling = Literal["unnormalised", "orthonormal"]
MaskDomain = Literal["spectrum", "pixels"]
InputRange = Literal["unit", "signed"]


def _dct_matrix(length: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    """The orthonormal DCT-II, as [frequency, position]. A CUDA graph could outlive a cached one."""
    index = torch.arange(length, dtype=torch.float64, device=device)
    matrix = torch.cos(math.pi * index[:, None] * (index + 0.5) / length) * math.sqrt(2 / length)
    matrix[0] /= math.sqrt(2)
    return matrix.to(dtype)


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
class CommonalityEnhancement(View):
    """With gamma 0 this is HFA's view, and with a flat mask (`mask_ramp` 1) as well, SSA's."""

    gamma: float = 1.0
    sigma: float = 16 / 255
    mask_floor: float = 0.5
    mask_spread: float = 1.0
    mask_ramp: float = 0.5
    dct: DctScaling = "unnormalised"
    energy: Energy = "max"
    mask: MaskDomain = "spectrum"
    input_range: InputRange = "unit"
    differentiated: bool = False

    def draw(self, generator: torch.Generator, samples: int, shape: torch.Size) -> Tensor:
        """[sample, 0] is standard normal and [sample, 1] uniform, one for each DCT coefficient."""
        draws = torch.empty(2, samples, *shape, device=generator.device)
        draws[0].normal_(generator=generator)
        draws[1].uniform_(generator=generator)
        return draws.transpose(0, 1)

    def __call__(self, images: Tensor, draws: Tensor, state: State) -> Tensor:
        if self.input_range == "signed":
            return (self._enhance(2 * images - 1, draws, 2 * self.sigma) + 1) / 2
        return self._enhance(images, draws, self.sigma)

    def _enhance(self, images: Tensor, draws: Tensor, sigma: float) -> Tensor:
        normal, uniform = draws.unbind(2)
        # Eq. 2. The orthonormal DCT of white noise is white noise, so the samples share one DCT.
        spectrum = torch.add(dct(images), normal, alpha=sigma)
        if self.gamma:
            energy = self._energy(spectrum.detach())
            spectrum = torch.addcmul(spectrum, spectrum, energy, value=self.gamma)  # Eq. 4
        if self.mask == "pixels":
            return idct(spectrum) * self._mask(uniform)
        return idct(spectrum * self._mask(uniform))  # Eq. 5

    def _energy(self, spectrum: Tensor) -> Tensor:
        """Eq. 3: each magnitude as a share of its channel's largest."""
        magnitude = spectrum.abs()
        if self.dct == "unnormalised":
            # The unnormalised DCT differs, but for a constant, only in its zero frequencies.
            magnitude[..., 0, :] *= math.sqrt(2)
            magnitude[..., :, 0] *= math.sqrt(2)
        if self.energy == "log":
            constant = 2 * math.sqrt(spectrum.shape[-2:].numel())
            magnitude = (magnitude * (constant if self.dct == "unnormalised" else 1)).log1p()
        elif self.energy == "dc":
            magnitude.flatten(-2)[..., 1:] = 0
        elif self.energy == "ac":
            magnitude[..., 0, 0] = 0
        return magnitude / magnitude.amax((-2, -1), keepdim=True).clamp_min(1e-30)

    def _mask(self, uniform: Tensor) -> Tensor:
        """HFA's M, whose random part widens with frequency along each axis."""
        vertical, horizontal = (
            torch.linspace(self.mask_ramp, 1, n, dtype=uniform.dtype, device=uniform.device)
            for n in uniform.shape[-2:]
        )
        return self.mask_floor + uniform * (self.mask_spread * vertical.outer(horizontal))
