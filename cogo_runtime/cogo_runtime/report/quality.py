"""How visible the perturbations are: PSNR and SSIM on a fixed sample of the images."""

import math
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from statistics import fmean

import numpy as np

from cogo_runtime.data.sampling import spread
from cogo_runtime.run.manifest import AdversarialSet, Manifest
from cogo_runtime.run.store import RunStore

# SSIM is slow and a shard is read whole, so both are bounded, whatever the run's size.
_SAMPLE_IMAGES, _SAMPLE_SHARDS = 64, 4
_SSIM_WINDOW = 11


@dataclass(frozen=True)
class Quality:
    """One surrogate, attack and budget. docs/reports.md defines the fields."""

    surrogate: str
    attack: str
    eps: float
    eps_levels: int
    images: int
    psnr: float | None
    ssim: float | None


def measure_quality(store: RunStore, manifest: Manifest, images: AdversarialSet) -> Quality | None:
    """None if the images have been deleted."""
    parts = manifest.data.shards()
    shards = spread(range(len(parts)), _SAMPLE_SHARDS)
    keys = images.key, manifest.clean_key_of(images)
    if not all(store.has_images(key, shard) for key in keys for shard in shards):
        return None
    places = [(s, index) for s in shards for index in range(parts[s].stop - parts[s].start)]
    sample = spread(places, _SAMPLE_IMAGES)

    errors: list[float] = []
    similarities: list[float] = []
    with ThreadPoolExecutor() as pool:
        for shard in shards:
            chosen = [index for each, index in sample if each == shard]
            reads = store.read_clean, store.read_adversarial
            stored = (read(manifest, images, shard)[chosen] for read in reads)
            pairs = [np.array(pair, np.float32) for pair in zip(*stored, strict=True)]
            errors += [float(np.square(b - a).mean(dtype=np.float64)) for a, b in pairs]
            similarities += pool.map(_ssim, (x for x in pairs if min(x.shape[2:]) >= _SSIM_WINDOW))
    # From the mean error, since one unchanged image would make a mean of PSNRs infinite.
    psnr = 10 * math.log10(255**2 / fmean(errors)) if any(errors) else None
    ssim = fmean(similarities) if similarities else None
    identity = images.surrogate, images.attack, images.levels / 255, images.levels
    return Quality(*identity, len(sample), psnr, ssim)


def _ssim(pair: np.ndarray) -> float:
    from skimage.metrics import structural_similarity  # slow to import, and tables need none

    # Wang et al.'s settings, which papers quote. The library's defaults give other figures.
    wang = {"gaussian_weights": True, "sigma": 1.5, "use_sample_covariance": False}
    return float(structural_similarity(*pair, data_range=255, channel_axis=0, **wang))
