"""The watermark that vLLM writes under `--watermark-config`, with one key or two."""

import hashlib
import math
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from pydantic import Field

from countermark.kernels.arrays import Floats, Ints
from countermark.kernels.prf import contexts_at, unrepeated_positions
from countermark.schemes.foreign.base import ForeignScheme, Tested, Width
from countermark.schemes.foreign.philox import MASK, uniforms
from countermark.schemes.tokens.keyed import is_rare
from countermark.stats.gamma_sums import log_any_gamma_tail, log_pair_tail
from countermark.stats.nulls import EXPONENTIAL

# A key that picks fewer tokens than this adds no power, and the exact tail would be slow.
LEAST_SHARE = 0.02


def _derived(key: int, label: bytes) -> int:
    return int.from_bytes(hashlib.sha256(label + key.to_bytes(8)).digest()[:8])


class VllmGumbel(ForeignScheme):
    """With two keys, derived from the one given, the second picks a share `alpha` of the tokens."""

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
        windows, chosen = contexts_at(tokens, positions, self.context_width), tokens[positions]
        values = (uniforms(each & MASK, each >> 32, windows, chosen) for each in derived)
        return positions, [-np.log1p(-value) for value in values]

    def tested(self, keys: Sequence[bytes], tokens: Ints) -> Tested:
        positions, scores = self._scores(keys, tokens)
        if len(scores) == 1 or self.alpha < LEAST_SHARE:
            return Tested.under(EXPONENTIAL, tokens, positions, scores[0])
        if self.alpha > 1 - LEAST_SHARE:
            return Tested.under(EXPONENTIAL, tokens, positions, scores[1])
        count, kinds = len(positions), is_rare(tokens[positions])
        first, second = (EXPONENTIAL.sharpened_log_ratios(each, kinds) for each in scores)
        total, variance = self._weighted(scores)
        return Tested(
            positions,
            np.logaddexp(first + math.log1p(-self.alpha), second + math.log(self.alpha)),
            log_pair_tail(count, total, self.alpha),
            (total - count) / math.sqrt(max(count, 1) * variance),
        )

    def _weighted(self, scores: list[Floats]) -> tuple[float, float]:
        """vLLM's score, and one token's part of its variance."""
        weights = np.array([1.0] if len(scores) == 1 else [1 - self.alpha, self.alpha])
        return float(weights @ np.sum(scores, axis=1)), float(weights @ weights)

    def original_scores(self, keys: Sequence[bytes], tokens: Sequence[int]) -> dict[str, Any]:
        """With two keys vLLM's p-value is that of a Gamma with the right mean and variance."""
        positions, scores = self._scores(keys, np.array(tokens, np.int64))
        total, variance = self._weighted(scores)
        log_p = log_any_gamma_tail(len(positions) / variance, total / variance)
        return {"score": total, "p_value": math.exp(log_p), "num_scored_tokens": len(positions)}
