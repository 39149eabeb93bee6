"""Detects the Gumbel-max watermark that SGLang writes under `--enable-watermark`.

Its PRF is MurmurHash3 (Appleby, 2011), in the 32-bit x86 form with seed 0.
"""

import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from countermark.kernels.arrays import Floats, Ints
from countermark.schemes.foreign.base import ForeignScheme, WholeTest, Width, first_occurrences
from countermark.stats.nulls import EXPONENTIAL

Hashes = NDArray[np.uint32]

# SGLang marks no more distinct contexts than this in a reply.
MOST_CONTEXTS = 4096
_HEX_KEY = re.compile(rb"(?i)(?:0x)?[0-9a-f]{1,16}")


def _rotated(words: Hashes, bits: int) -> Hashes:
    return words << np.uint32(bits) | words >> np.uint32(32 - bits)


def murmur3(*columns: int | Ints | Hashes) -> Hashes:
    """[rows]: the hash of each row's 32-bit words. A column is [rows], or one word for all."""
    state = np.zeros(1, np.uint32)
    for column in columns:
        words = np.atleast_1d(column).astype(np.uint32) * np.uint32(0xCC9E2D51)
        state = _rotated(state ^ _rotated(words, 15) * np.uint32(0x1B873593), 13)
        state = state * np.uint32(5) + np.uint32(0xE6546B64)
    state ^= np.uint32(4 * len(columns))
    for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35), (16, 1)):
        state = (state ^ state >> np.uint32(shift)) * np.uint32(factor)
    return state


class SglangGumbel(ForeignScheme):
    """SGLang's Gumbel-max watermark (Aaronson, 2022), with one key or two.

    With two, a keyed coin gives each context to the first with probability `mixing_probability`.
    """

    name = "sglang-gumbel"
    key_form = "SGLang's key as 1 to 16 hex digits, and after it key_b if there is one"
    key_range = range(2**64)
    most_keys = 2
    # The hex digits in order, which anyone might take for an example.
    published = (0x0123456789ABCDEF,)

    context_window: Width = 4
    mixing_probability: float = Field(default=0.5, gt=0, lt=1)

    def keys_from(self, secret: bytes | None) -> tuple[bytes, ...]:
        words = (secret or b"").replace(b",", b" ").split(maxsplit=self.most_keys)
        is_hex = all(map(_HEX_KEY.fullmatch, words))
        return super().keys_from(b" ".join(b"%d" % int(it, 16) for it in words) if is_hex else None)

    def _scores(self, keys: Sequence[bytes], tokens: Ints) -> tuple[Ints, Floats]:
        """The positions with a new context, and their Exp(1) scores.

        The first tokens are left out, since their contexts reach into the prompt.
        """
        width, count = self.context_window, max(len(tokens) - self.context_window, 0)
        contexts = murmur3(*(tokens[start : start + count] for start in range(width)))
        new = first_occurrences(contexts.astype(np.int64))
        contexts, positions = contexts[new], new + width
        halves = [(key % 2**32, key >> 32) for key in self.numbers(keys)]
        hashes = [murmur3(*key, contexts, tokens[positions]) for key in halves]
        coins = murmur3(*halves[0], *halves[-1], contexts)
        chosen = np.where(coins < int(self.mixing_probability * 2**32), hashes[0], hashes[-1])
        return positions, -np.log1p(-(chosen + 0.5) / 2**32)

    def test_whole(self, keys: Sequence[bytes], tokens: Ints) -> WholeTest:
        return WholeTest.under(EXPONENTIAL, tokens, *self._scores(keys, tokens))

    def original_scores(self, keys: Sequence[bytes], tokens: Sequence[int]) -> dict[str, Any]:
        """The `combined` figures of SGLang's detector, given no prompt."""
        scores = self._scores(keys, np.array(tokens, np.int64))[1][:MOST_CONTEXTS]
        count, total = len(scores), float(scores.sum())
        p_value = math.exp(EXPONENTIAL.log_tail(count, total)) if count else 1.0
        return {"num_contexts": count, "score": total, "p_value": p_value}
