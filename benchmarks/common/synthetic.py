"""Marked text in bulk with no model: random logits over a few hundred of a key's words."""

import re
from functools import cache
from itertools import islice

import numpy as np

from countermark.engines.sampling import row_seeds
from countermark.schemes.interfaces import Goal
from countermark.schemes.payload import Payload

WORDS = 488


@cache
def _words(tokenizer):
    """The ids of tokens that are whole words, so that decoded text gives the same ids again."""
    ids = range(len(tokenizer.vocabulary))
    return [*islice((it for it in ids if re.fullmatch(" [a-z]+", tokenizer.decode([it]))), WORDS)]


def synthetic_texts(key, rows, length, *, seed=0, spread=3.0, payload=None):
    """`rows` texts of `length` tokens. Logits are normal, and more `spread` leaves less choice."""
    marker, words = (
        key.marker(Goal(payload=payload and Payload.parse(payload))),
        _words(key.tokenizer),
    )
    rng, seeds = np.random.default_rng(seed), row_seeds(seed, range(rows))
    tokens = np.zeros((rows, length), np.int64)
    for step in range(length):
        logits = np.full((rows, words[-1] + 1), -np.inf, np.float32)
        logits[:, words] = spread * rng.standard_normal((rows, len(words)))
        marker.step(tokens[:, :step].copy(), logits, seeds)
        tokens[:, step] = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
    return [key.tokenizer.decode(row) for row in tokens.tolist()]
