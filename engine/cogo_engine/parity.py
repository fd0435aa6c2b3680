"""Checks that two back ends run the same model."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F

from cogo_engine.errors import CogoError
from cogo_engine.preprocessing import Preprocessing
from cogo_engine.target import Runner

# Of the spread of an image's scores. Reordered fp32 sums give about 1e-6.
TOLERANCE = 1e-3


def check_parity(
    candidate: Runner, reference: Runner, preprocessing: Preprocessing, batches: Sequence[int]
) -> None:
    generator = torch.Generator().manual_seed(0)
    for batch in batches:
        # Smooth colour fields keep activations closer to a photograph's than white noise does.
        coarse = torch.rand(batch, 3, 12, 12, generator=generator)
        images = (F.interpolate(coarse, preprocessing.size, mode="bilinear") * 255).byte()
        expected = reference(preprocessing(images, reference.device)).cpu()
        actual = candidate(preprocessing(images, candidate.device)).cpu()
        allowed = TOLERANCE * (expected.amax(1, keepdim=True) - expected.amin(1, keepdim=True))
        if actual.shape != expected.shape or not ((actual - expected).abs() <= allowed).all():
            raise CogoError(
                f"{candidate.backend} and {reference.backend} give different scores "
                f"at batch size {batch}"
            )
