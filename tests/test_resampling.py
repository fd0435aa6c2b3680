"""Large images are resampled another way than the small ones that the formulas are tested on."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.utils.flop_counter import FlopCounterMode

from cogo_runtime.attacks import resampling
from cogo_runtime.attacks.cogo_plus import Jitter
from cogo_runtime.attacks.neighbours import RandomOperators
from cogo_runtime.attacks.views import ResizeAndPad

VIEWS = [
    Jitter(1, 0.4, 0.2, 0.2),
    ResizeAndPad(1.5, 0.8),
    ResizeAndPad(0.6, 1, "nearest"),
    RandomOperators(),
]


def viewed_and_gradient(view, size, seed, samples):
    generator = torch.Generator().manual_seed(seed)
    images = torch.rand(2, 1, 3, *size, generator=generator, dtype=torch.float64).requires_grad_()
    draws = torch.stack([view.draw(generator, samples, images.shape[2:]) for _ in images])
    viewed = view(images, draws, None)
    pull = torch.randn(viewed.shape, generator=generator, dtype=torch.float64)
    return viewed, *torch.autograd.grad(viewed, images, pull)


@pytest.mark.parametrize("view", VIEWS)
@given(size=st.tuples(st.integers(1, 30), st.integers(1, 30)), seed=st.integers(0, 1000))
def test_gathering_equals_the_matrices(view, size, seed):
    expected = viewed_and_gradient(view, size, seed, 8)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(resampling, "_LONGEST_BY_MATRIX", 0)
        torch.testing.assert_close(viewed_and_gradient(view, size, seed, 8), expected)


@pytest.mark.parametrize("view", VIEWS)
def test_a_large_image_costs_no_matrix_product(view):
    def products(size):
        with FlopCounterMode(display=False) as counter:
            viewed_and_gradient(view, size, 0, 1)
        return counter.get_total_flops()

    assert products((20, 1920)) == 0 < products((20, 224))
