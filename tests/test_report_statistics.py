"""Means' intervals and paired tests, against scipy, counts by hand and simulation."""

import numpy as np
import pytest
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st

from cogo_runtime.report.statistics import mean_rate, paired_difference, paired_p_value

TRIALS = 1500


def one_target(wins, losses, ties):
    first = np.array([[True] * wins + [False] * losses + [True] * ties])
    second = np.array([[False] * wins + [True] * losses + [True] * ties])
    return first, second, np.ones_like(first)


def simulate(generator, images, correlation, *attacks):
    """Each attack has a rate on each target. Its targets fail together, by `correlation`."""
    shape = len(attacks[0]), images
    eligible = generator.random(shape) < np.linspace(0.95, 0.6, shape[0])[:, None]
    hardness, successes = generator.normal(size=images), []
    for rates in attacks:
        shared = (hardness + generator.normal(size=images)) / 2**0.5
        latent = correlation**0.5 * shared + (1 - correlation) ** 0.5 * generator.normal(size=shape)
        successes.append(eligible & (latent < scipy.special.ndtri(rates)[:, None]))
    return *successes, eligible


@pytest.mark.parametrize("successes", [0, 1, 13, 40])
@pytest.mark.parametrize("copies", [1, 5])
def test_copies_of_one_target_say_no_more_than_it_does(successes, copies):
    success = np.tile(np.arange(50) < successes, (copies, 1))
    eligible = np.tile(np.arange(50) < 40, (copies, 1))
    expected = scipy.stats.binomtest(successes, 40).proportion_ci(method="wilson")
    assert mean_rate(success, eligible) == pytest.approx((successes / 40, *expected))


@pytest.mark.parametrize(
    ("images", "correlation", "rates"),
    [
        (160, 0.0, [0.4] * 5),
        (160, 0.9, [0.2, 0.3, 0.5, 0.6, 0.9]),
        (160, 0.7, [0.01, 0.02, 0.03]),
        (30, 0.6, [0.7, 0.9, 0.95, 0.99]),
    ],
)
def test_a_means_interval_covers_the_true_mean(images, correlation, rates):
    generator = np.random.default_rng(0)
    means = [mean_rate(*simulate(generator, images, correlation, rates)) for _ in range(TRIALS)]
    assert 0.935 < np.mean([low <= np.mean(rates) <= high for _, low, high in means]) < 0.99


@given(st.integers(0, 600), st.integers(0, 600), st.integers(1, 50))
def test_one_targets_p_value_is_mcnemars_exact_one(wins, losses, ties):
    expected = scipy.stats.binomtest(wins, wins + losses).pvalue if wins + losses else 1
    assert paired_p_value(*one_target(wins, losses, ties)) == pytest.approx(expected, rel=1e-8)


def test_a_difference_matches_a_count_by_hand():
    # (10 - 2) / 20 = 0.4, give or take 1.96 * sqrt((12 / 20 - 0.4 ** 2) / 20) = 0.2907.
    difference = paired_difference(*one_target(wins=9, losses=1, ties=8))
    assert difference == pytest.approx((8 / 18, 0.1093, 0.6907), abs=1e-4)


def test_copies_of_one_target_add_no_evidence():
    single = one_target(7, 2, 11)
    copied = [np.tile(each, (6, 1)) for each in single]
    assert paired_p_value(*copied) == pytest.approx(paired_p_value(*single))
    assert paired_difference(*copied) == pytest.approx(paired_difference(*single))


@pytest.mark.parametrize(("images", "rate", "tolerance"), [(12, 0.8, 0.001), (800, 0.43, 0.02)])
def test_a_means_p_value_is_that_of_scipys_permutation_test(images, rate, tolerance):
    generator = np.random.default_rng(1)
    first, second, eligible = simulate(generator, images, 0.5, [rate] * 3, [0.4] * 3)
    gains = ((first.astype(int) - second) / eligible.sum(1, keepdims=True)).sum(0)
    expected = scipy.stats.permutation_test(
        (gains,), np.sum, permutation_type="samples", n_resamples=4096, random_state=0
    ).pvalue
    assert 0.001 < expected < 0.9
    assert paired_p_value(first, second, eligible) == pytest.approx(expected, abs=tolerance)


@pytest.mark.parametrize(
    ("images", "first", "second"),
    [
        (40, [0.6], [0.4]),
        (160, [0.3, 0.5, 0.8, 0.9], [0.2, 0.5, 0.6, 0.7]),
        (48, [0.2, 0.3, 0.5], [0.02, 0.03, 0.05]),
        (30, [0.9] * 12, [0.1] * 12),
    ],
)
def test_a_differences_interval_covers_the_true_one(images, first, second):
    generator, truth = np.random.default_rng(0), np.mean(first) - np.mean(second)
    draws = (simulate(generator, images, 0.8, first, second) for _ in range(TRIALS))
    differences = [paired_difference(*draw) for draw in draws]
    assert 0.935 < np.mean([low <= truth <= high for _, low, high in differences]) < 0.985


@pytest.mark.parametrize("second", [[0.3, 0.4, 0.5, 0.6], [0.6, 0.5, 0.4, 0.3]])
def test_equal_means_differ_one_time_in_twenty(second):
    generator = np.random.default_rng(0)
    draws = (simulate(generator, 100, 0.9, [0.3, 0.4, 0.5, 0.6], second) for _ in range(TRIALS))
    assert 0.025 < np.mean([paired_p_value(*draw) < 0.05 for draw in draws]) < 0.065


def test_the_leader_of_equal_attacks_seldom_beats_them_all():
    generator, marked = np.random.default_rng(0), []
    for _ in range(TRIALS):
        *attacks, eligible = simulate(generator, 100, 0.5, *[[0.4, 0.6]] * 3)
        leader, *others = sorted(attacks, key=lambda each: -mean_rate(each, eligible).value)
        marked.append(all(paired_p_value(leader, other, eligible) < 0.05 for other in others))
    assert 0 < np.mean(marked) < 0.05
