"""Where the energy of images and of perturbations lies in frequency (Figure 3 of the paper)."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import fft
from torch import Tensor

from cogo_runtime.analysis.subject import Subject


@dataclass(frozen=True)
class Spectrum:
    surrogate: str
    attack: str | None
    """The attack whose perturbations these are. None for the clean images."""
    power: np.ndarray
    """[H, W], with zero frequency at [H // 2, W // 2]. Its mean is the signal's mean square."""

    def profile(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each ring's frequency in cycles per pixel, its mean power and its share of the energy."""
        side = min(self.power.shape)
        vertical, horizontal = (fft.fftshift(fft.fftfreq(n)) for n in self.power.shape)
        rings = np.rint(side * np.hypot(vertical[:, None], horizontal)).astype(int).ravel()
        energy = np.bincount(rings, self.power.ravel())
        share = energy / (energy.sum() or 1)
        return np.arange(len(energy)) / side, energy / np.bincount(rings), share


def measure_spectra(subject: Subject) -> Iterator[Spectrum]:
    yield Spectrum(subject.surrogate, None, _mean_power(subject.clean))
    for attack, adversarial in subject.adversarial.items():
        yield Spectrum(subject.surrogate, attack, _mean_power(adversarial.short() - subject.clean))


def _mean_power(levels: Tensor) -> np.ndarray:
    """Over images and channels, for pixels in [0, 1]."""
    powers = (abs(fft.fft2(image / 255, norm="ortho")) ** 2 for image in levels.numpy())
    return fft.fftshift(sum(power.mean(0) for power in powers) / len(levels))
