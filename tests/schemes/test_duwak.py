import itertools
import math

import numpy as np
import pytest
import toy
from scipy import stats

from countermark import CountermarkError, Profile, detect, entropy_weigher, generate, watermark
from countermark.stats.nulls import log_signed_tail


@pytest.fixture(scope="module")
def key(toy_folder):
    return Profile.create("duwak", model=toy_folder, scheme="duwak", secret=bytes(32))


def test_the_signed_tail_is_exact():
    weights = np.array([3, -2, 0, 5, -2, 1, -7, 3])
    outcomes = np.array(list(itertools.product([False, True], repeat=len(weights))))
    chances = np.where(outcomes, 0.3, 0.7).prod(axis=1)
    for heads in outcomes[::5]:
        expected = chances[outcomes @ weights >= heads @ weights].sum()
        assert math.exp(log_signed_tail(weights, heads, 0.3)) == pytest.approx(expected)


def test_only_the_model_shows_the_second_mark(key, toy_model):
    text = generate(key, " yes", model=toy_model, max_tokens=400, min_tokens=400, seed=0).text
    assert [layer.name for layer in detect(text, key).layers if layer.found] == ["green"]
    weigher = entropy_weigher(toy_model, prompt=" yes")
    found = detect(text, key, weigher=weigher)
    assert [layer.name for layer in found.layers if layer.found] == ["green", "contrast"]
    outer = detect(text, key.outer_only(), weigher=weigher)
    assert outer.marked and len(outer.layers) == 1


def test_a_reply_does_not_depend_on_its_batch(key, toy_model):
    prompts, options = [" yes", " no no no", " yes no"], {"max_tokens": 30, "seed": 1}
    together = generate(key, prompts, model=toy_model, **options)
    assert together == generate(key, prompts, model=toy_model, batch_size=1, **options)


def test_the_joined_p_value_holds_over_random_keys_on_repetitive_text():
    # Each word always has the same similarity, so contexts that recur are wholly dependent.
    words = np.random.default_rng(0).zipf(1.3, 60) % len(toy.LATIN)
    text = "".join(f" {toy.LATIN[word]}" for word in words)
    ends = toy.tokenizer().offsets(text)[:, 1]
    readout = ends, np.ones(60), np.ones(60), np.roll(words % 2, 1) * 0.9
    keys = (toy.profile("duwak", secret) for secret in range(800))
    p_values = np.array([10 ** detect(text, it, weigher=lambda _: readout).log10_p for it in keys])
    for alpha in (0.2, 0.02):
        assert stats.binomtest(int((p_values <= alpha).sum()), 800, alpha, "greater").pvalue > 1e-3
    assert (p_values < 0.2).mean() > 0.1


def test_an_engine_that_cannot_search_refuses(key):
    with pytest.raises(CountermarkError, match="own generate"):
        watermark(key)


def test_the_searched_steps_of_a_stored_key_never_change():
    key = toy.profile("duwak")
    searched = key.scheme.searches(key.keys, np.arange(0, 160_000, 10_000).reshape(-1, 1))
    assert np.flatnonzero(searched).tolist() == [1, 2, 5, 6, 8, 9, 10]
