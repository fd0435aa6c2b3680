"""Which pixels a surrogate's loss depends on (Figure 1 of the paper)."""

import numpy as np
import torch

from cogo_runtime.analysis.subject import Subject
from cogo_runtime.attacks.losses import cross_entropy
from cogo_runtime.surrogate.model import Surrogate


def sensitivity_maps(surrogate: Surrogate, subject: Subject, batch_size: int) -> np.ndarray:
    """[image, H, W]: each pixel's share of the plain gradient's magnitude at the clean image."""
    maps = []
    batches = subject.clean.split(batch_size), subject.labels.split(batch_size)
    for pixels, labels in zip(*batches, strict=True):
        images = pixels.to(surrogate.device) / 255
        gradient = surrogate.gradient(images, labels.to(images.device), cross_entropy, {}).image
        magnitude = gradient.abs().sum(1).cpu()
        # Shares, since the gradient's size says only how confident the model is.
        maps.append(magnitude / magnitude.sum((1, 2), keepdim=True))
    return torch.cat(maps).numpy()
