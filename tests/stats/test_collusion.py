"""The bound on accusing a recipient who took no part in a mixed copy."""

import itertools
import math

import numpy as np
import pytest

from countermark.stats.collusion import log_innocent_tails


@pytest.mark.parametrize("seed", range(6))
def test_the_bound_holds_over_every_codeword(seed):
    rng = np.random.default_rng(seed)
    codewords = np.array(list(itertools.product([False, True], repeat=12)))
    biases = rng.uniform(0.05, 0.95, 12) if seed % 2 else np.full(12, 0.5)
    chances = np.where(codewords, biases, 1 - biases).prod(axis=1)
    log_p = log_innocent_tails(rng.standard_cauchy(12), codewords, biases)
    order = log_p.argsort()
    assert (chances[order].cumsum() <= np.exp(log_p[order]) * (1 + 1e-9)).all()
    assert log_p.min() < -2


def test_a_whole_copy_gives_a_bit_for_each_site():
    codeword = np.random.default_rng(0).random((1, 100)) < 0.5
    [log_p] = log_innocent_tails(2.0 * codeword[0] - 1, codeword)
    assert log_p == pytest.approx(-100 * math.log(2), rel=1e-3)


def test_three_who_mix_their_copies_are_the_only_ones_to_pass():
    rng = np.random.default_rng(1)
    codewords = rng.random((1000, 800)) < 0.5
    leak = codewords[rng.integers(3, size=800), np.arange(800)]
    log_p = log_innocent_tails(2.0 * leak - 1, codewords)
    assert np.flatnonzero(log_p < math.log(3.17e-5 / 1000)).tolist() == [0, 1, 2]


def test_nothing_read_accuses_nobody():
    assert log_innocent_tails(np.zeros(5), np.ones((2, 5), np.bool_)).tolist() == [0, 0]
