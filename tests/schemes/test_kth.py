import itertools
import random

import numpy as np
import pytest
import toy
from scipy import special, stats

from countermark import CountermarkError, Profile, detect, generate
from countermark.engines.sampling import row_seeds
from countermark.evaluation.edits import edit_tokens
from countermark.schemes.interfaces import Goal
from countermark.schemes.payload import Payload
from countermark.schemes.tokens.kth_alignment import log_masses, ratio_tables


@pytest.fixture(params=["kth", "kth-its"])
def kth(request):
    return request.param


def test_the_choices_of_a_stored_key_never_change(kth):
    logits = np.zeros((4, 151_936), np.float32)
    toy.profile(kth).marker(Goal()).step(
        np.ones((4, 300), np.int64), logits, np.arange(4, dtype="u8")
    )
    pinned = {"kth": [102398, 72941, 53693, 68417], "kth-its": [18963, 149967, 103503, 36829]}
    assert logits.argmax(axis=1).tolist() == pinned[kth]


def test_the_final_distribution_is_reproduced_over_keys(kth):
    final = np.array([[4, 2, -np.inf, -np.inf], [0.5, 0, -1, -2]], np.float32)
    counts, history, seeds = np.zeros((2, 4)), np.ones((2, 3), np.int64), row_seeds(0, range(2))
    for secret in range(3000):
        toy.profile(kth, secret).marker(Goal()).step(history, logits := final.copy(), seeds)
        counts[[0, 1], logits.argmax(axis=1)] += 1
    expected = 3000 * special.softmax(final.astype(float), axis=1)
    assert counts[0, 2:].sum() == 0
    assert stats.chisquare(counts[0, :2], expected[0, :2]).pvalue > 1e-3
    assert stats.chisquare(counts[1], expected[1]).pvalue > 1e-3


def test_the_shift_keeps_replies_to_one_prompt_apart(toy_folder, toy_model):
    key = Profile.create("kth", model=toy_folder, scheme="kth", secret=bytes(32))
    replies = generate(key, [" yes"] * 8, model=toy_model, max_tokens=60, seed=0)
    assert len({reply.text for reply in replies}) == 8 and all(it.marked for it in replies)


def test_no_alignment_meets_a_place_twice():
    # Each match doubles the mass, so it would grow for ever if alignments could lap the key.
    seeds, tokens = np.zeros((32, 1), np.uint64), np.zeros(200, np.int64)
    arguments = seeds, tokens, tokens, np.full((1, 9), 2.0), 4, np.array([0.03]), np.eye(200)[0]
    assert 20 * np.log(2) < log_masses(*arguments, False).max() <= 32 * np.log(2)
    assert log_masses(*arguments, True)[-1] == pytest.approx(200 * np.log(0.03 + 0.97 * 2))


def test_the_prior_and_the_ratios_have_a_mean_of_one():
    rng, tokens = np.random.default_rng(0), np.array([7, 7, 9, 7, 9, 9, 7, 7])
    tables, rates = ratio_tables(np.array([[1.0, 1, 0, 0, 0, 0]])), np.array([0.1])
    for columns in (1, 2):
        masses = [
            log_masses(seeds, tokens, 0 * tokens, tables, 4, rates, np.eye(8)[0], False)[-1, 0]
            for seeds in rng.integers(2**64, size=(3000, 32, columns), dtype=np.uint64)
        ]
        assert np.exp(masses).mean() == pytest.approx(1, abs=0.03)


@pytest.mark.parametrize("period", [1, 2, 32, 500])
def test_p_values_hold_on_text_that_repeats_with_the_key(kth, period):
    cycle = itertools.cycle(np.random.default_rng(0).integers(5000, size=period))
    tokens = np.fromiter(cycle, np.int64, 320)
    keys = [toy.profile(kth, secret, key_length=32) for secret in range(200)]
    p_values = np.exp([key.scheme.examine(key.keys, tokens).log_p for key in keys])
    assert (p_values < 0.1).mean() < 0.1 and p_values.min() > 1e-4


@pytest.mark.parametrize(("kth", "share"), [("kth", 0.5), ("kth-its", 0.2)])
def test_an_edited_excerpt_is_found(kth, share):
    key = toy.profile(kth)
    text = toy.text(key, 1000, spread=1)
    edited = edit_tokens(share, key.tokenizer)(text[-1500:], random.Random(0), toy.text(None))
    assert detect(edited, key).marked


@pytest.mark.parametrize("length", [150, 700])
def test_a_passage_is_placed_within_a_long_text(length):
    key = toy.profile("kth")
    before, after = toy.texts(None, 1500, rows=2)
    passage = toy.text(key, length, seed=1, spread=2)
    [span] = detect(before + passage + after, key).spans
    assert abs(span.start - len(before)) < 60 and abs(span.end - len(before + passage)) < 60


@pytest.mark.parametrize(
    "options", [{"greedy": True}, {"within": 50}, {"payload": Payload.parse("ff")}]
)
def test_what_it_cannot_do_is_refused(options):
    with pytest.raises(CountermarkError, match="kth"):
        toy.profile("kth").marker(Goal(**options))
