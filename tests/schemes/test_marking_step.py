"""The contract of one marking step, for every token scheme."""

import numpy as np
import pytest
import toy
from scipy import special, stats

from countermark import CountermarkError, detect
from countermark.engines.sampling import row_seeds
from countermark.kernels.prf import contexts_at
from countermark.schemes.interfaces import Goal

RNG = np.random.default_rng(0)
HISTORY = RNG.integers(400, size=(6, 9))
LOGITS = RNG.standard_normal((6, 50_272), np.float32)
SEEDS = row_seeds(0, range(6))
STEERED_OR_NOT = [(name, None) for name in toy.ENGINE_VARIANTS]
STEERED_OR_NOT += [(name, 20) for name in toy.TOKEN_VARIANTS]


@pytest.fixture(params=toy.ENGINE_VARIANTS)
def engine_variant(request):
    return request.param


GREEN_LISTS = [it for it in toy.TOKEN_VARIANTS if toy.profile(it).scheme.biases]


def stepped(key, history=HISTORY, logits=LOGITS, seeds=SEEDS, **options):
    logits = logits.copy()
    key.marker(Goal(**options)).step(history.copy(), logits, seeds.copy())
    return logits


def test_values_do_not_depend_on_the_width_of_the_logits(engine_variant):
    logits = LOGITS.copy()
    logits[:, 50_265:] = -np.inf
    wide = stepped(toy.profile(engine_variant), logits=logits)
    assert not np.array_equal(wide, logits)
    for width in (50_265, 50_266):
        assert np.array_equal(
            stepped(toy.profile(engine_variant), logits=logits[:, :width]), wide[:, :width]
        )


@pytest.mark.parametrize("length", [0, 1, 9])
@pytest.mark.parametrize(("variant", "within"), STEERED_OR_NOT)
def test_a_row_is_marked_alike_alone_and_in_any_batch(variant, length, within):
    key, history = toy.profile(variant), HISTORY[:, :length]
    together = stepped(key, history, within=within)
    for rows in ([3], [5, 0, 3, 1]):
        apart = stepped(key, history[rows], LOGITS[rows], SEEDS[rows], within=within)
        assert np.array_equal(apart, together[rows])


@pytest.mark.parametrize(("variant", "within"), STEERED_OR_NOT)
@pytest.mark.parametrize("value", [np.nan, -np.inf, np.inf])
def test_a_broken_row_harms_no_other(variant, value, within):
    logits = LOGITS.copy()
    logits[2] = value
    marked, clean = (
        stepped(toy.profile(variant), logits=it, within=within) for it in (logits, LOGITS)
    )
    assert np.array_equal(np.delete(marked, 2, 0), np.delete(clean, 2, 0))


def test_masked_tokens_stay_masked(engine_variant):
    logits = np.where(RNG.random(LOGITS.shape) < 0.001, LOGITS - 1e4, -np.inf).astype(np.float32)
    marked = stepped(toy.profile(engine_variant), logits=logits)
    assert np.isneginf(marked[np.isneginf(logits)]).all() and np.isfinite(marked).any(axis=1).all()


def test_placeholder_ids_are_a_loud_error(variant):
    with pytest.raises(ValueError, match="placeholder"):
        stepped(toy.profile(variant), np.where(np.arange(9) == 8, -1, HISTORY))


def test_a_repeated_context_is_left_unmarked(variant):
    assert np.array_equal(stepped(toy.profile(variant), np.tile(HISTORY, 2)), LOGITS)


def test_greedy_decoding_is_marked_or_refused(variant):
    key = toy.profile(variant)
    if key.scheme.distortion_free:
        with pytest.raises(CountermarkError, match="within"):
            key.marker(Goal(greedy=True))
    else:
        assert detect(toy.text(key, greedy=True), key).marked


@pytest.mark.parametrize("layers", [1, 2, 3])
def test_gumbel_reproduces_the_final_distribution_over_keys(layers):
    # [2, 1, 0, -1] at temperature 0.5 with top-k 2, and a flatter row.
    final = np.array([[4, 2, -np.inf, -np.inf], [0.5, 0, -1, -2]], np.float32)
    counts = np.zeros((2, 4))
    for secret in range(4000):
        key = toy.profile("gumbel", secret, layers=layers, random_share=0)
        counts[[0, 1], stepped(key, HISTORY[:2], final, SEEDS[:2]).argmax(axis=1)] += 1
    expected = 4000 * special.softmax(final.astype(float), axis=1)
    assert counts[0, 2:].sum() == 0
    assert stats.chisquare(counts[0, :2], expected[0, :2]).pvalue > 1e-3
    assert stats.chisquare(counts[1], expected[1]).pvalue > 1e-3


@pytest.mark.parametrize("variant", GREEN_LISTS)
def test_the_bias_falls_on_the_tokens_that_detection_calls_green(variant):
    key = toy.profile(variant)
    scheme, keyed, vocabulary = key.scheme, key.keyed(), np.arange(LOGITS.shape[1])
    seeds = keyed.seeds(contexts_at(HISTORY[0], np.array([9]), scheme.width))
    seeds = scheme.deciding_seeds(seeds.repeat(len(vocabulary), 0), vocabulary)
    depths = scheme.shades(scheme.tickets(seeds, vocabulary, 0 * vocabulary))
    added = np.cumsum([0, *scheme.biases])[depths]
    np.testing.assert_allclose(stepped(key)[0], LOGITS[0] + added, atol=1e-5)
    for depth in range(1, len(scheme.biases) + 1):
        assert (depths >= depth).mean() == pytest.approx(scheme.green_share**depth, abs=0.01)
