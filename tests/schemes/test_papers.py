"""The schemes against the formulas and claims of their papers."""

import math
import unicodedata
from dataclasses import replace

import numpy as np
import pytest
import toy
from scipy import special, stats

from countermark import CountermarkError, detect, mark
from countermark.schemes import make_scheme
from countermark.schemes.format.homoglyph import restore
from countermark.schemes.interfaces import Goal


def biases(key, history):
    logits = np.zeros((1, 4000), np.float32)
    key.marker(Goal()).step(np.array([history]), logits, np.zeros(1, np.uint64))
    return logits[0]


def test_nested_probabilities_are_equations_4_to_6():
    key, logits = toy.profile("nested"), np.random.default_rng(0).standard_normal(4000)
    added = biases(key, [5, 6, 7])
    assert set(added) == {0, 1.5, 4}
    first, second = added > 0, added == 4
    total = (
        np.exp(logits[first & ~second] + 1.5).sum()
        + np.exp(logits[~first]).sum()
        + np.exp(logits[second] + 1.5 + 2.5).sum()
    )
    np.testing.assert_allclose(
        special.softmax(logits + added)[second], np.exp(logits[second] + 4) / total
    )


def test_each_nested_list_hashes_one_token_at_its_own_offset():
    key = toy.profile("nested", offsets="3,1")
    base = biases(key, [5, 6, 7])
    assert np.array_equal(biases(key, [5, 9, 7]), base)
    other_last = biases(key, [5, 6, 9])
    assert np.array_equal(other_last > 0, base > 0) and not np.array_equal(other_last, base)
    assert not np.array_equal(biases(key, [9, 6, 7]) > 0, base > 0)


def test_nested_scores_are_equations_7_to_10():
    key = toy.profile("nested")
    tokens = toy.sample(key, 40)[0].tolist()
    added = np.array([biases(key, tokens[:t])[tokens[t]] for t in range(1, 40)])
    count, first, second = len(added), (added > 0).sum(), (added == 4).sum()
    z1 = (first - 0.5 * count) / math.sqrt(count * 0.25)
    z2 = (second - 0.5 * first) / math.sqrt(first * 0.25)
    chi_square = -2 * (stats.norm.logsf(z1) + stats.norm.logsf(z2))

    found = detect(key.tokenizer.decode(tokens), key)
    assert found.tokens_scored == count
    assert [layer.z for layer in found.layers] == pytest.approx([z1, z2])
    assert found.fisher.chi_square == pytest.approx(chi_square)
    assert 10**found.fisher.log10_p == pytest.approx(stats.chi2.sf(chi_square, 4))


def test_nested_offsets_must_differ():
    with pytest.raises(CountermarkError, match="offsets must all differ"):
        make_scheme("nested", {"offsets": "2,2"})


@pytest.mark.parametrize("scheme", ["nested", "gumbel"])
def test_a_forger_with_the_outer_key_fails_the_inner_layer(scheme):
    key = toy.profile(scheme)
    forger = replace(key, keys=(key.keys[0], toy.profile(scheme, 1).keys[1]))
    for writer, expected in ((key, [True, True]), (forger, [True, False])):
        for text in toy.texts(writer, 300, rows=20, spread=2):
            assert [layer.found for layer in detect(text, key).layers] == expected


@pytest.mark.parametrize(
    ("hashing", "kept"), [("window", 0), ("minhash", 3 / 5), ("selfhash", 4 / 6)]
)
def test_how_much_of_a_green_list_survives_an_edit_in_its_window(hashing, kept):
    # The minimum stays unless the token that left, or the one that came, holds it.
    key, rng = toy.profile("kgw", hashing=hashing, context=4), np.random.default_rng(0)
    windows = (rng.choice(4000, 5, replace=False) for _ in range(400))
    overlaps = [
        np.corrcoef(biases(key, w[:4]), biases(key, [w[4], *w[1:4]]))[0, 1] for w in windows
    ]
    assert np.mean(overlaps) == pytest.approx(kept, abs=0.07)


@pytest.mark.parametrize("code", ["fountain", "positional"])
class TestHllmw:
    def test_it_names_the_model_and_restores_the_text(self, code):
        key = toy.profile("hllmw", code=code)
        plain = toy.text(key)
        sealed = mark(key, plain)
        assert sealed != plain == restore(sealed)
        found = detect("\ufeff" + sealed + "\r\n", key)
        assert (found.model, found.intact, found.payload) == ("toy", True, None)
        assert [(it.name, it.found) for it in found.layers] == [
            ("green", True),
            ("characters", True),
        ]

    def test_the_green_list_answers_when_the_characters_are_stripped(self, code):
        key = toy.profile("hllmw", code=code)
        found = detect(unicodedata.normalize("NFKC", restore(mark(key, toy.text(key)))), key)
        assert found.marked and [layer.found for layer in found.layers] == [True, False]

    def test_the_bits_are_tied_to_the_text_the_model_and_the_secret(self, code):
        key = toy.profile("hllmw", code=code)
        sealed = mark(key, toy.text(None))
        assert detect(sealed, key).intact
        assert not detect(sealed + " yes", key).intact
        assert not detect(sealed, replace(key, model_fingerprint="cd" * 32)).marked
        assert not detect(sealed, toy.profile("hllmw", 1, code=code)).marked
