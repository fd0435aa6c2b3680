"""The gate's bounds keep their level, by exact sums over every outcome and by simulation."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from cogo_runtime.audit.bounds import at_least, at_most, drop_bounds, more_images, share_bounds


@given(st.integers(1, 500), st.floats(0, 1), st.sampled_from([0.8, 0.95, 0.999]))
def test_share_bounds_are_scipys_exact_ones(images, share, confidence):
    count = round(images * share)
    expected = stats.binomtest(count, images).proportion_ci(2 * confidence - 1)
    found = share_bounds(count, images, confidence)
    assert (found.low, found.high) == pytest.approx(tuple(expected), abs=1e-9)


@pytest.mark.parametrize("images", [10, 40, 160, 1000])
@pytest.mark.parametrize("floor", [0.05, 0.5, 0.9, 0.99])
def test_a_model_at_the_floor_rarely_passes_or_fails(images, floor):
    verdicts = np.array([at_least(share_bounds(n, images, 0.95), floor) for n in range(images + 1)])
    chances = stats.binom.pmf(range(images + 1), images, floor)
    assert chances[verdicts == "pass"].sum() <= 0.05
    assert chances[verdicts == "fail"].sum() <= 0.05


@pytest.mark.parametrize("images", [12, 40])
def test_a_model_at_the_largest_drop_rarely_passes_or_fails(images):
    outcomes = [(a, b, images - a - b) for a in range(images + 1) for b in range(images + 1 - a)]
    bounds = [drop_bounds(lost, gained, images, 0.95) for lost, gained, _ in outcomes]
    worst = 0
    for drop in (0.01, 0.05, 0.1, 0.2, 0.3):
        verdicts = np.array([at_most(each, drop) for each in bounds])
        for gain in (0, 0.01, 0.05, 0.2, 0.34):
            chances = stats.multinomial.pmf(
                outcomes, images, [drop + gain, gain, 1 - drop - 2 * gain]
            )
            worst = max(worst, *(chances[verdicts == v].sum() for v in ("pass", "fail")))
    assert 0.02 < worst <= 0.05


@pytest.mark.parametrize(("lost", "gained"), [(0, 0), (5, 0), (0, 5), (7, 3), (2, 9), (30, 10)])
def test_drop_bounds_are_quantiles_of_the_melded_variables(lost, gained):
    generator, images, draws = np.random.default_rng(0), 40, 400_000

    def upper(count, total):
        return generator.beta(count + 1, total - count, draws) if count < total else np.ones(draws)

    def highest(lost, gained):
        tilt = 2 * upper(lost, lost + gained) - 1
        most, least = upper(lost + gained, images), 1 - upper(images - lost - gained, images)
        return np.quantile(tilt * np.where(tilt > 0, most, least), 0.95)

    found = drop_bounds(lost, gained, images, 0.95)
    expected = -highest(gained, lost), highest(lost, gained)
    assert (found.low, found.high) == pytest.approx(expected, abs=0.002)


@pytest.mark.parametrize(("lost", "gained"), [(1, 0), (0, 1), (0, 0)])
def test_one_image_settles_nothing(lost, gained):
    assert at_most(drop_bounds(lost, gained, 1, 0.95), 0.5) == "inconclusive"


def test_more_images_is_the_fewest_that_settle_it():
    def verdict_at(scale):
        return at_most(drop_bounds(0, 0, 100 * scale, 0.95), 0.02)

    # With no image changed, the bound is 1 - 0.05 ** (1 / images), which passes 0.02 at 149.
    assert more_images(verdict_at, 100) == 50
    assert more_images(lambda k: at_least(share_bounds(50 * k, 100 * k, 0.95), 0.5), 100) is None
