import numpy as np
import pytest
import toy
from scipy import special, stats

from countermark import CountermarkError, Detector
from countermark.engines.sampling import row_seeds
from countermark.schemes.interfaces import Goal
from countermark.schemes.tokens.steering import PROBABILITY_FLOOR


def found_share(key, texts, **options):
    return np.mean([one.marked for one in map(Detector(key, **options).detect, texts)])


@pytest.mark.parametrize("greedy", [False, True])
def test_steering_meets_a_deadline_that_the_plain_mark_misses(variant, greedy):
    key, options = toy.profile(variant), {"rows": 60, "spread": 7}
    assert found_share(key, toy.texts(key, 30, **options)) < 0.6
    assert found_share(key, toy.texts(key, 30, within=30, greedy=greedy, **options)) >= 0.9


def test_steering_aims_past_the_threshold_of_a_large_keyring():
    key = toy.profile()
    texts = toy.texts(key, 40, rows=60, spread=7, within=40, keys_searched=1000)
    assert found_share(key, texts, keys_searched=1000) >= 0.9


def test_steering_makes_room_for_a_payload():
    key = toy.profile().with_payload_bits(32)
    texts = toy.texts(key, 100, rows=30, spread=7, within=100, payload="deadbeef")
    assert [one.payload for one in map(Detector(key).detect, texts)].count("deadbeef") >= 27


def test_a_text_that_keeps_pace_is_untouched():
    key = toy.profile()
    assert np.array_equal(
        toy.sample(key, 200, spread=1, within=200), toy.sample(key, 200, spread=1)
    )


def test_greedy_text_stays_marked_long_after_its_deadline():
    key = toy.profile()
    tail = toy.sample(key, 1500, spread=7, within=30, greedy=True)[0, -300:]
    assert Detector(key).detect(key.tokenizer.decode(tail.tolist())).marked


def desperate_step(variant, logits, written=14, **options):
    """One step for texts that have no evidence and little time left."""
    history = np.random.default_rng(0).integers(400, size=(len(logits), written))
    marked = logits.astype(np.float32)
    marker = toy.profile(variant).marker(Goal(within=20, **options))
    marker.step(history, marked, row_seeds(0, range(len(logits))))
    return special.softmax(marked, axis=1)


def test_no_token_under_the_floor_can_be_picked(variant):
    logits = 6 * np.random.default_rng(0).standard_normal((300, 500))
    unlikely = special.softmax(logits, axis=1) < 0.999 * PROBABILITY_FLOOR
    assert unlikely.mean() > 0.5 and not desperate_step(variant, logits)[unlikely].any()


def test_the_text_ends_as_often_as_it_would_unmarked(variant):
    logits = np.tile(np.log([0.3, *[0.7 / 99] * 99]), (3000, 1))
    endings = round(desperate_step(variant, logits, end_tokens=[0])[:, 0].sum())
    assert stats.binomtest(endings, 3000, 0.3).pvalue > 1e-3
    assert desperate_step(variant, logits, end_tokens=[0], greedy=True)[:, 0].all()


def test_a_step_with_one_right_answer_is_not_pushed():
    logits = np.tile(np.log([0.999, *[0.001 / 20] * 20]), (2000, 1))
    assert desperate_step("gumbel", logits)[:, 0].mean() > 0.995


def test_a_text_that_cannot_make_it_is_sampled_as_usual():
    logits = np.tile(np.log([0.9, *[0.1 / 20] * 20]), (2000, 1))
    assert desperate_step("gumbel", logits, written=14)[:, 0].mean() < 0.4
    assert desperate_step("gumbel", logits, written=19)[:, 0].mean() > 0.85


def test_an_impossible_deadline_is_refused():
    with pytest.raises(CountermarkError, match="at least 10"):
        toy.profile().marker(Goal(within=0))


def test_an_end_token_of_minus_one_is_not_the_last_token():
    logits = np.zeros((50, 4), np.float32)
    marker = toy.profile("kgw").marker(Goal(within=20, end_tokens=[-1]))
    marker.step(np.ones((50, 1), np.int64), logits, np.arange(50, dtype=np.uint64))
    assert np.isfinite(logits).all()
