"""KTH (Kuditipudi, Thickstun, Hashimoto and Liang, 2023): a key sequence at a random shift."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
from pydantic import Field

from countermark.kernels.arrays import Ints, Logits, Words
from countermark.kernels.gumbel_max import gumbel_max
from countermark.kernels.jit import kernel
from countermark.kernels.prf import hash_contexts, step_draws, ticket
from countermark.kernels.siphash import key_words
from countermark.kernels.softmax import highest_logit, quick_exp
from countermark.schemes.base import Evidence, SequenceScheme
from countermark.schemes.interfaces import LayerEvidence
from countermark.schemes.subkeys import subkey
from countermark.schemes.tokens.base import PositionScheme
from countermark.schemes.tokens.keyed import is_rare
from countermark.schemes.tokens.kth_alignment import PARTS, Aligner, ratio_tables

# For each kind of token, its shares of `SHARPNESS`: a chat model's, with room for edits. A poor fit
# costs power, never validity.
SHARES = {
    "exp": [
        [0.66, 0.28, 0.03, 0.026, 0.003, 0.001],
        [0.59, 0.25, 0.09, 0.055, 0.011, 0.004],
        [0.5, 0.37, 0.05, 0.07, 0.005, 0.005],
        [0.46, 0.24, 0.12, 0.105, 0.045, 0.03],
    ],
    "its": [
        [0.66, 0.33, 0.01, 0.0, 0.0, 0.0],
        [0.48, 0.5, 0.015, 0.005, 0.0, 0.0],
        [0.42, 0.56, 0.015, 0.005, 0.0, 0.0],
        [0.28, 0.68, 0.03, 0.008, 0.002, 0.0],
    ],
}
# Edges are worth finding only in a text that may pass a threshold.
PROMISING = -2.0


def kinds_of(tokens: Ints, reach: int) -> Ints:
    """A guess at each step's entropy: 2 for a rare token, plus 1 if it is new within `reach`."""
    order = np.argsort(tokens, kind="stable")
    new = np.ones(len(tokens), np.int64)
    new[order[1:]] = (np.diff(tokens[order]) != 0) | (np.diff(order) > reach)
    return np.asarray(2 * is_rare(tokens) + new)


class Kth(PositionScheme, SequenceScheme):
    """KTH's distortion-free watermark, by exponential (Gumbel-max) or inverse-transform sampling.

    Token t is keyed by place t + shift of a circular sequence, and not by its context, so an edit
    spoils only itself. The detector aligns the text with that sequence.
    """

    name = "kth"

    key_length: int = Field(default=256, ge=32, le=8192, multiple_of=PARTS)
    sampling: Literal["exp", "its"] = "exp"

    @property
    def layer_names(self) -> tuple[str, ...]:
        return ("sequence",)

    def seeds(self, key: bytes, places: Ints) -> Words:
        purposes = ("tickets",) if self.sampling == "exp" else ("order", "draw")
        keys = np.array([key_words(subkey(key, purpose)) for purpose in purposes])
        return hash_contexts(keys, places.reshape(-1, 1))

    def choose(self, keys: Sequence[bytes], step: int, logits: Logits, row_seeds: Words) -> None:
        shifts = (step_draws(row_seeds, 0)[0] * self.key_length).astype(np.int64)
        seeds = self.seeds(keys[0], (shifts + step) % self.key_length)
        if self.sampling == "exp":
            gumbel_max(logits, seeds, np.zeros(len(seeds), np.int64), np.ones(len(seeds)))
        else:
            inverse_transform(logits, seeds)

    def examine(self, keys: Sequence[bytes], tokens: Ints) -> Evidence:
        if not len(tokens):
            return Evidence(0.0, 0, 0, 0)
        seeds = self.seeds(keys[0], np.arange(self.key_length))
        aligner = Aligner(seeds, ratio_tables(np.array(SHARES[self.sampling])))
        kinds = kinds_of(tokens, self.key_length)
        log_p = aligner.log_p(tokens, kinds)
        start, end = aligner.edges(tokens, kinds) if log_p < PROMISING else (0, len(tokens))
        return Evidence(log_p, len(tokens), start, end, (LayerEvidence("sequence", log_p),))


# Tickets are first counted by their top bits, so that only one bucket needs sorting.
BUCKET_SHIFT = 22


@kernel
def inverse_transform(logits: Logits, seeds: Words) -> None:
    """Leave each row the token at a keyed quantile, with tokens in the order of their tickets.

    `seeds` is [rows, 2]: the first gives the order, and the second the quantile.
    """
    tickets, weights = np.empty(logits.shape[1], np.uint32), np.empty(logits.shape[1], np.float32)
    for row in range(len(logits)):
        values, top = logits[row], np.float32(highest_logit(logits[row]))
        for token in range(len(values)):
            tickets[token] = ticket(seeds[row, 0], token, 0)
            weights[token] = quick_exp(values[token] - top) * np.float32(values[token] > -np.inf)
        masses = np.zeros(2 ** (32 - BUCKET_SHIFT))
        for token in range(len(values)):
            masses[tickets[token] >> BUCKET_SHIFT] += weights[token]
        below = np.cumsum(masses)
        if not below[-1] > 0:
            continue
        wanted = (seeds[row, 1] >> np.uint64(12)) / 2.0**52 * below[-1]
        bucket = np.searchsorted(below, wanted, side="right")
        members = np.flatnonzero((tickets >> BUCKET_SHIFT == bucket) & (weights > 0))
        members = members[np.argsort(tickets[members])]
        reached = below[bucket] - masses[bucket] + np.cumsum(weights[members].astype(np.float64))
        values[:] = -np.inf
        values[members[min(np.searchsorted(reached, wanted), len(members) - 1)]] = 0
