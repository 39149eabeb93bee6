import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

from countermark.stats.nulls import (
    EXPONENTIAL,
    Lattice,
    coin,
    log_gamma_tail,
    log_normal_tail,
    log_two_weight_tail,
    normal_quantile,
    total_needed,
)
from countermark.stats.spans import best_span, strong_spans

NESTED = Lattice((0, 3, 8), (0.5, 0.25, 0.25))


@given(st.integers(1, 20_000), st.floats(0.01, 4))
def test_gamma_tail(count, ratio):
    expected = special.logsumexp(stats.poisson.logpmf(np.arange(count), ratio * count))
    assert log_gamma_tail(count, ratio * count) == pytest.approx(expected, rel=1e-8, abs=1e-8)


@given(st.integers(1, 300), st.integers(1, 300), st.floats(0.5, 2.5), st.floats(0.2, 1))
def test_the_tail_of_two_weights_is_their_convolution(light, heavy, ratio, weight):
    total = ratio * (weight * light + heavy)
    edges = np.linspace(0, total, 20_001)
    middles, step = (edges[1:] + edges[:-1]) / 2, edges[1]
    inside = stats.gamma.pdf(middles, heavy) @ stats.gamma.sf((total - middles) / weight, light)
    expected = math.log(inside * step + stats.gamma.sf(total, heavy))
    assert log_two_weight_tail(light, heavy, total, weight) == pytest.approx(expected, abs=2e-3)


@given(st.floats(1e-30, 1 - 1e-10))
def test_normal_quantile(probability):
    assert normal_quantile(probability) == pytest.approx(special.ndtri(probability), abs=2e-8)


@given(st.integers(1, 20_000), st.floats(0, 1), st.sampled_from([0.01, 0.25, 0.5, 0.99]))
def test_binomial_tail(count, share, chance):
    total = round(share * count)
    expected = special.logsumexp(stats.binom.logpmf(np.arange(total, count + 1), count, chance))
    assert coin(chance).log_tail(count, total) == pytest.approx(expected, rel=1e-7, abs=1e-7)


@pytest.mark.parametrize("count", [1, 2, 9, 60])
def test_the_joint_tail_of_nested_lists_is_exact_at_every_total(count):
    chances = np.ones(1)
    for _ in range(count):
        chances = np.convolve(chances, np.bincount(NESTED.values, NESTED.probabilities))
    tails = [NESTED.log_tail(count, total) for total in range(8 * count + 1)]
    np.testing.assert_allclose(tails, np.log(chances[::-1].cumsum()[::-1]), atol=1e-7)


@pytest.mark.parametrize("null", [EXPONENTIAL, NESTED, coin(0.25)], ids=repr)
def test_weighted_tails_are_exact(null):
    rng = np.random.default_rng(0)
    values, chances = null.bins
    for _ in range(20):
        weights = rng.integers(0, 8, 12)
        scores = rng.exponential(2.5, 12) if null is EXPONENTIAL else rng.choice(values, 12) * 1.0
        sums = np.ones(1)
        for weight in weights:
            sums = np.convolve(sums, np.bincount(values * weight, chances))
        expected = math.log(sums[null.binned(scores) @ weights :].sum())
        assert null.weighted_log_tail(scores, weights) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("z", [-5, 0, 4, 29.9, 30.1, 1000])
def test_normal_tail(z):
    assert log_normal_tail(z) == pytest.approx(stats.norm.logsf(z), rel=1e-8)


@pytest.mark.parametrize("null", [EXPONENTIAL, NESTED, coin(0.25)], ids=repr)
def test_likelihood_ratios_have_mean_one_and_goals_are_tight(null):
    values, chances = null.bins
    assert chances @ np.exp(null.bin_log_ratios[values]) == pytest.approx(1)
    scores = values / 4 + 0.1 if null is EXPONENTIAL else values * 1.0
    rare = np.repeat([False, True], len(values))
    sharpened = null.sharpened_log_ratios(np.tile(scores, 2), rare).reshape(2, -1)
    assert np.exp(sharpened) @ chances == pytest.approx([1, 1])
    assert sharpened[0, -1] < sharpened[1, -1]
    goal = total_needed(null, 50, -12.0)
    assert null.log_tail(50, goal) <= -12 < null.log_tail(50, goal - 0.11)


def test_the_best_stretch_of_noise_is_no_more_surprising_than_its_p_value_says():
    noise = EXPONENTIAL.log_ratios(np.random.default_rng(0).exponential(size=(20_000, 100)))
    p_values = np.array([100 * math.exp(-best_span(row)[2]) for row in noise])
    for alpha in (0.3, 0.01):
        assert alpha / 20 < (p_values < alpha).mean() <= alpha


def test_separate_stretches_are_reported_apart():
    log_ratios = np.repeat([-0.3, 1.0, -0.3, 1.0, -0.3, 1.0], [50, 30, 100, 40, 100, 5])
    assert [run[:2] for run in strong_spans(log_ratios, 20)] == [(50, 80), (180, 220)]


def test_a_stretch_borrows_no_evidence_from_the_one_before():
    log_ratios = np.repeat([2.0, -0.5, 1.0, -1.0], [40, 22, 17, 50])
    assert [run[:2] for run in strong_spans(log_ratios, 20)] == [(0, 40)]
