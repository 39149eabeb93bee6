"""SGLang's mark, against a plain sampler that hashes with another library's MurmurHash3."""

import math
import struct

import murmurhash
import numpy as np
import pytest
from samples import foreign

from countermark import CountermarkError, detect

A, B = 0x9F3C5A7E11D2B408, 0x71C0FFEE2468ACE1


def hashed(*words):
    return murmurhash.hash_bytes(struct.pack(f"<{len(words)}I", *words)) % 2**32


def uniform(keys, context, token, mixing_probability):
    halves = [(key % 2**32, key >> 32) for key in keys]
    seed = hashed(*context)
    first = len(keys) == 1 or hashed(*halves[0], *halves[1], seed) < mixing_probability * 2**32
    return (hashed(*halves[not first], seed, token) + 0.5) / 2**32


@pytest.mark.parametrize(("keys", "width", "share"), [([A], 4, 0.5), ([A, B], 3, 0.25)])
def test_its_text_is_found_and_scored_as_it_was_drawn(keys, width, share):
    rng, tokens, scores = np.random.default_rng(0), [7] * width, []
    for candidates in rng.integers(3, foreign.VOCABULARY, (100, 4)).tolist():
        value, token = max((uniform(keys, tokens[-width:], it, share), it) for it in candidates)
        tokens.append(token)
        scores.append(-math.log1p(-value))
    settings = {"context_window": width, "mixing_probability": share}
    key = foreign.profile("sglang-gumbel", " ".join(map(hex, keys)), **settings)
    theirs = key.scheme.original_scores(key.keys, tokens)
    assert (theirs["num_contexts"], theirs["score"]) == (100, pytest.approx(sum(scores)))
    text = key.tokenizer.decode(tokens[width:])
    assert detect(text, key).marked
    assert not detect(text, foreign.profile("sglang-gumbel", f"{A + 1:x}", **settings)).marked


@pytest.mark.parametrize("secret", ["", "xyz", "1" * 17, "1 2 3"])
def test_what_is_no_key_is_refused(secret):
    with pytest.raises(CountermarkError, match="hex digits"):
        foreign.profile("sglang-gumbel", secret)
