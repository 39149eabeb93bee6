"""Detects the Gumbel-max watermark that vLLM writes under `--watermark-config`.

vLLM's PRF is built on Philox4x32-10 (Salmon et al., 2011), which is reproduced here bit for bit.
"""

import hashlib
import math
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from pydantic import Field

from countermark.kernels.arrays import Floats, Ints
from countermark.kernels.jit import inlined, kernel
from countermark.kernels.prf import contexts_at, unrepeated_positions
from countermark.schemes.foreign.base import ForeignScheme, WholeTest, Width
from countermark.schemes.tokens.keyed import is_rare
from countermark.stats.gamma_sums import log_any_gamma_tail, log_pair_tail
from countermark.stats.nulls import EXPONENTIAL

MASK = 2**32 - 1
# The letters WMCX and WMTK, which keep the hash of a context apart from that of a token.
CONTEXT_TAG, TOKEN_TAG = 0x574D4358, 0x574D544B

Block = tuple[int, int, int, int]


@inlined
def _philox(block: Block, low: int, high: int) -> Block:
    """Philox4x32-10 of a counter `block`, under the key (`low`, `high`).

    The 32-bit words are held in int64. Products overflow into the sign, which the masks drop.
    """
    a, b, c, d = block
    for _ in range(10):
        first, second = a * 0xD2511F53, c * 0xCD9E8D57
        a, c = ((second >> 32) ^ b ^ low) & MASK, ((first >> 32) ^ d ^ high) & MASK
        b, d = second & MASK, first & MASK
        low, high = low + 0x9E3779B9, high + 0xBB67AE85
    return a, b, c, d


@inlined
def _word(context: Ints, place: int) -> int:
    """Word `place` of the PRF's input: the context, oldest token first, then padding."""
    return int(context[len(context) - 1 - place]) if place < len(context) else MASK - place % 4


@kernel
def uniforms(low: int, high: int, contexts: Ints, tokens: Ints) -> Floats:
    """[rows]: each token's uniform PRF value, under the key whose halves are `low` and `high`.

    `contexts` is [rows, width], with the latest token first.
    """
    values = np.empty(len(tokens))
    for row, token in enumerate(tokens):
        context = contexts[row]
        a, b, c, d = CONTEXT_TAG, len(context), 0, 0
        for first in range(0, len(context), 4):
            a, b = a ^ _word(context, first), b ^ _word(context, first + 1)
            c, d = c ^ _word(context, first + 2), d ^ _word(context, first + 3)
            a, b, c, d = _philox((a, b, c, d), low ^ first, high)
        # Four neighbouring ids share one block.
        word = _philox((token >> 2, a, b, c), low ^ d, high ^ TOKEN_TAG)[token & 3]
        values[row] = np.float32(((word >> 8) + 1) / (2**24 + 1))
    return values


# The scheme.

# A key that picks fewer tokens than this adds no power, and the exact tail would be slow.
LEAST_SHARE = 0.02


def _derived(key: int, label: bytes) -> int:
    return int.from_bytes(hashlib.sha256(label + key.to_bytes(8)).digest()[:8])


class VllmGumbel(ForeignScheme):
    """vLLM's Gumbel-max watermark (Aaronson, 2022), with one key or two.

    Under `dual_key_gumbel` two keys are derived from the one given, and the second picks a share
    `alpha` of the tokens.
    """

    name = "vllm-gumbel"
    key_form = "vLLM's key, as one decimal number from 0 to 2**64 - 1"
    key_range = range(2**64)

    algorithm: Literal["gumbel", "dual_key_gumbel"] = "gumbel"
    context_width: Width = 4
    alpha: float = Field(default=0.1, ge=0, le=1)

    def _scores(self, keys: Sequence[bytes], tokens: Ints) -> tuple[Ints, list[Floats]]:
        """The positions with a new context, and their Exp(1) scores under each key."""
        [key] = self.numbers(keys)
        dual = self.algorithm == "dual_key_gumbel"
        derived = [_derived(key, b"key_a"), _derived(key, b"key_b")] if dual else [key]
        positions = np.append(
            np.arange(len(tokens[:1])), unrepeated_positions(tokens, self.context_width)
        )
        contexts, chosen = contexts_at(tokens, positions, self.context_width), tokens[positions]
        values = (uniforms(each & MASK, each >> 32, contexts, chosen) for each in derived)
        return positions, [-np.log1p(-value) for value in values]

    def test_whole(self, keys: Sequence[bytes], tokens: Ints) -> WholeTest:
        positions, scores = self._scores(keys, tokens)
        if len(scores) == 1 or self.alpha < LEAST_SHARE:
            return WholeTest.under(EXPONENTIAL, tokens, positions, scores[0])
        if self.alpha > 1 - LEAST_SHARE:
            return WholeTest.under(EXPONENTIAL, tokens, positions, scores[1])
        count, kinds = len(positions), is_rare(tokens[positions])
        first, second = (EXPONENTIAL.sharpened_log_ratios(each, kinds) for each in scores)
        total, variance = self._weighted(scores)
        return WholeTest(
            positions,
            np.logaddexp(first + math.log1p(-self.alpha), second + math.log(self.alpha)),
            log_pair_tail(count, total, self.alpha),
            (total - count) / math.sqrt(max(count, 1) * variance),
        )

    def _weighted(self, scores: list[Floats]) -> tuple[float, float]:
        """vLLM's weighted sum of the scores, and its variance per token."""
        weights = np.array([1.0] if len(scores) == 1 else [1 - self.alpha, self.alpha])
        return float(weights @ np.sum(scores, axis=1)), float(weights @ weights)

    def original_scores(self, keys: Sequence[bytes], tokens: Sequence[int]) -> dict[str, Any]:
        """vLLM's own figures. With two keys its p-value is from a moment-matched Gamma."""
        positions, scores = self._scores(keys, np.array(tokens, np.int64))
        total, variance = self._weighted(scores)
        log_p = log_any_gamma_tail(len(positions) / variance, total / variance)
        return {"score": total, "p_value": math.exp(log_p), "num_scored_tokens": len(positions)}
