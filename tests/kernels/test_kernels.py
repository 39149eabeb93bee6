import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

from countermark.kernels.gumbel_max import gumbel_max
from countermark.kernels.prf import (
    contexts_at,
    draw_tickets,
    exponential_scores,
    next_contexts,
    unrepeated_positions,
)
from countermark.kernels.siphash import key_words, siphash
from countermark.kernels.softmax import apply_floor
from countermark.schemes.subkeys import subkey
from countermark.schemes.tokens.payload_kernels import permute

KEY = key_words(bytes(range(16)))


def random_seeds(*shape):
    return np.random.default_rng(0).integers(2**64, size=shape, dtype=np.uint64)


def tickets(seeds, tokens, symbols=0):
    seeds, tokens, symbols = np.broadcast_arrays(seeds, tokens, symbols)
    return draw_tickets(seeds[:, None].copy(), tokens.copy(), symbols.copy())[:, 0]


def test_siphash_gives_its_authors_vectors():
    hashes = [siphash(KEY, KEY[:words].copy()) for words in range(3)]
    assert hashes == [0x726FDB47DD0E0E31, 0x93F5F5799A932462, 0x3F2ACC7F57C29BDB]


def test_subkey_is_hkdf_expand():
    # The first block of RFC 5869's third test case.
    key = bytes.fromhex("19ef24a32c717b167f33a91d6f648bdf96596776afdb6377ac434c1c293ccb04")
    assert subkey(key, "").hex().startswith("8da4e775a563c18f715f802a063c5a31b8a11f5c5ee1879e")


@pytest.mark.parametrize("seed", [0, 1, 2**32, 2**64 - 1, 0x1234_5678_9ABC_DEF0])
def test_tickets_are_uniform_over_ids_and_over_symbols(seed):
    numbers, seed = np.arange(150_000), np.array([seed], np.uint64)
    for drawn in (tickets(seed, numbers), tickets(seed, 77, numbers)):
        assert stats.kstest(drawn / 2**32, "uniform").pvalue > 1e-4


@pytest.mark.parametrize(
    ("token", "symbol"), [(1, 0), (2, 0), (256, 0), (65536, 0), (0, 1), (0, 8192)]
)
def test_neighbouring_tickets_are_independent(token, symbol):
    seeds = random_seeds(200_000)
    cells = (tickets(seeds, 0) >> 27) * 32 + (tickets(seeds, token, symbol) >> 27)
    assert stats.chisquare(np.bincount(cells, minlength=1024)).pvalue > 1e-4


@pytest.mark.parametrize("layers", [1, 2, 3])
def test_the_best_of_several_tickets_scores_as_one_exponential(layers):
    drawn = draw_tickets(random_seeds(50_000, layers), *np.zeros((2, 50_000), np.int64))
    assert stats.kstest(exponential_scores(drawn), "expon").pvalue > 1e-4


def test_extreme_tickets_score_finitely():
    scores = exponential_scores(np.array([[0, 0], [2**32 - 1, 2**32 - 1]], np.uint32))
    assert np.isfinite(scores).all() and scores[0] >= 0


@pytest.mark.parametrize("push", [0.3, 1.0, 4.0])
@pytest.mark.parametrize("spread", [0.01, 3, 30])
def test_pick_skips_nothing_that_could_win(push, spread):
    rows, width = 40, 5001
    logits = spread * np.random.default_rng(1).standard_normal((rows, width), np.float32)
    seeds, expected = random_seeds(rows, 2), []
    for row in range(rows):
        best = np.maximum(*(tickets(seeds[row, [k]], np.arange(width), row) for k in (0, 1)))
        uniform = ((best + 0.5) / 2**32) ** 2
        expected.append((logits[row] - push * np.log(-np.log(uniform))).argmax())
    gumbel_max(logits, seeds, np.arange(rows), np.full(rows, push))
    assert (
        np.flatnonzero(np.isfinite(logits)).tolist()
        == (np.arange(rows) * width + expected).tolist()
    )


def test_the_floor_masks_by_probability_and_keeps_the_chance_of_ending():
    chances = np.array([0.1, 0.6, 0.29, 0.0099, 0.0001])
    logits = np.tile(np.log(chances).astype(np.float32) + 7, (1000, 1))
    steerable = apply_floor(logits, 0.001, 0.9, np.array([0]), np.arange(1000) / 1000 + 1e-4, False)
    ended = np.isfinite(logits[:, 0])
    assert ended.sum() == 100 and (steerable == ~ended).all()
    assert np.isinf(logits[ended, 1:]).all()
    np.testing.assert_allclose(special.softmax(logits[-1]), [0, *chances[1:4] / 0.8999, 0], 1e-5)


@given(st.lists(st.integers(0, 3), max_size=40), st.integers(1, 4))
def test_marking_and_detection_agree_on_contexts(tokens, width):
    tokens = np.array(tokens, np.int64)
    kept = unrepeated_positions(tokens, width).tolist()
    for length in range(len(tokens)):
        windows, new = next_contexts(tokens[None, :length].copy(), width, width)
        assert new[0] == (length in kept)
        assert (windows == contexts_at(tokens, np.array([length]), width)).all()


@given(st.integers(2, 16), st.integers(0, 2**64 - 1))
def test_the_payload_permutation_has_an_inverse(digits, value):
    values = np.array([value % 16**digits], np.uint64)
    permuted = permute(KEY, values, 4 * digits, False)
    assert int(permuted[0]) < 16**digits and permute(KEY, permuted, 4 * digits, True) == values


def test_scores_have_double_precision():
    drawn = np.random.default_rng(0).integers(2**32, size=(5000, 1), dtype=np.uint32)
    drawn[:33, 0] = 2**32 - 2 ** np.arange(33)
    expected = -np.log1p(-(drawn[:, 0] + 0.5) / 2**32)
    np.testing.assert_allclose(exponential_scores(drawn), expected, rtol=1e-14)
