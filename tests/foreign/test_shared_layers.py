"""SynthID lists that share numbers, and keys that anyone may hold."""

import random
from dataclasses import replace

import numpy as np
import pytest
import toy
from samples import foreign
from scipy import stats

from countermark import CountermarkError, Detector, detect
from countermark.schemes.foreign.base import ForeignScheme

NAME = "transformers-synthid"
NUMBERS = random.Random(0).sample(range(1000), 16)


def test_a_synthid_key_that_shares_layers_with_the_writer_s_is_not_named():
    writer = foreign.profile(NAME, NUMBERS[:9])
    other = foreign.profile(NAME, [NUMBERS[0], NUMBERS[1], *NUMBERS[9:]])
    ids = np.array(foreign.tokens(writer, 1200))
    assert ForeignScheme.examine(other.scheme, other.keys, ids).log_p < -15
    assert list(Detector(writer).detect_ids([ids, ids[:80]]).marked) == [True, True]
    assert not Detector(other).detect_ids([ids]).marked[0]


@pytest.mark.parametrize("around", [0, 300])
def test_p_values_hold_over_random_lists_on_the_text_of_another_list(around):
    rng = random.Random(0)
    writer = foreign.profile(NAME, rng.sample(range(100), 9), sampling_table_size=4096)
    plain = rng.choices(range(foreign.VOCABULARY), k=around)
    ids, scheme = np.array([*plain, *foreign.tokens(writer, 200), *plain]), writer.scheme
    lists = [scheme.keys_from(str(rng.sample(range(100), 9)).encode()) for _ in range(300)]
    quick = np.exp([ForeignScheme.examine(scheme, keys, ids).log_p for keys in lists])
    assert (quick <= 0.01).sum() > stats.binom.isf(1e-3, 300, 0.01)
    p_values = np.exp([scheme.examine(keys, ids).log_p for keys in lists])
    for alpha in (0.05, 0.01):
        assert (p_values <= alpha).sum() <= stats.binom.isf(1e-3, 300, alpha)


def test_a_keyring_refuses_a_list_that_was_made_from_another(keyring):
    def add(name, numbers, **settings):
        keyring.add(replace(foreign.profile(NAME, numbers, **settings), name=name))

    add("first", NUMBERS[:9])
    add("by-chance", NUMBERS[8:])
    add("longer-n-grams", NUMBERS[:9], ngram_len=6)
    with pytest.raises(CountermarkError, match="'first' and 'edited' share"):
        add("edited", [number + 2**16 for number in NUMBERS[:6]] + [1, 2, 3])


@pytest.mark.parametrize(
    ("name", "numbers", "guessable"),
    [
        (NAME, [654, 400, 836, 123, 340, 443, 597, 160, 57], True),
        (NAME, [*NUMBERS[:5], 836, 123, 340, 443], True),
        (NAME, list(range(10)), True),
        (NAME, [*NUMBERS[:8], 654], False),
        ("transformers-kgw", 15485863, True),
        ("transformers-kgw", -(3**39), False),
        ("vllm-gumbel", 42, True),
        ("vllm-gumbel", 2**64 - 1, False),
    ],
)
def test_a_key_that_anyone_may_hold_finds_its_mark_and_names_no_model(name, numbers, guessable):
    key = foreign.profile(name, numbers)
    found = detect(toy.tokenizer().decode(foreign.tokens(key, 100)), key)
    assert found.marked and found.guessable_key == guessable
    assert found.model == (None if guessable else "toy")
