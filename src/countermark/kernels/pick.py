"""Gumbel-max over keyed tickets: a sample from the softmax that the key can recognise."""

import numpy as np

from countermark.kernels.arrays import Floats, Ints, Logits, Words
from countermark.kernels.jit import inlined, kernel
from countermark.kernels.tickets import TICKETS, lane, ticket

BLOCK = 512
# No 32-bit ticket gives more Gumbel noise than this.
MAX_NOISE = 23.0


@inlined
def shortfall_bits(best_ticket: np.uint32) -> np.int32:
    """The float32 bits of 2**31 * (1 - u): a cheap, monotone stand-in for its logarithm."""
    shortfall = np.int32(np.right_shift(np.invert(best_ticket), np.uint32(1)))
    return np.float32(shortfall).view(np.int32)


@inlined
def _noise_ceiling(best_ticket: np.uint32) -> np.float32:
    """At least -log(1 - u), which is at least the noise. The slack covers float32 rounding."""
    scale = np.float32(np.log(2.0) / 2**23)
    return np.float32((127 + 31) * np.log(2.0) + 0.01) - scale * np.float32(
        shortfall_bits(best_ticket)
    )


@kernel
def _pick_row(logits: Logits, seeds: Words, symbol: int, scale: float) -> int:
    """The winner, or -1 if no logit is finite.

    Two vectorised passes rule out nearly every block, so only a few tokens need logarithms.
    """
    best_tickets = np.empty(BLOCK, np.uint32)
    winner, winning_score = -1, -np.inf
    for start in range(0, len(logits), BLOCK):
        block = logits[start : start + BLOCK]
        hopeless = np.float32(winning_score - scale * MAX_NOISE)
        hopeful = False
        for index in range(len(block)):
            hopeful |= block[index] > hopeless
        if not hopeful:
            continue

        best_tickets[:] = 0
        for seed in seeds:
            for index in range(len(block)):
                best_tickets[index] = max(
                    best_tickets[index], ticket(seed, lane(start, index), symbol)
                )
        # -log(-layers * log u) is -log(-log u) less a constant, so the constant is dropped.
        to_beat, weight = np.float32(winning_score), np.float32(scale)
        hopeful = False
        for index in range(len(block)):
            hopeful |= block[index] + weight * _noise_ceiling(best_tickets[index]) >= to_beat
        if not hopeful:
            continue

        for index in range(len(block)):
            if block[index] + scale * _noise_ceiling(best_tickets[index]) > winning_score:
                noise = -np.log(-np.log((best_tickets[index] + 0.5) / TICKETS))
                if block[index] + scale * noise > winning_score:
                    winner, winning_score = start + index, block[index] + scale * noise
    return winner


@kernel
def pick(logits: Logits, seeds: Words, symbols: Ints, push: Floats) -> None:
    """Leave each row only the token with the highest logit + push * Gumbel noise.

    logits [rows, vocabulary], seeds [rows, layers]. A push of 1 samples the softmax exactly. Rows
    with no push, and rows with no finite logit, are left alone.
    """
    for row in range(len(logits)):
        if push[row] > 0:
            winner = _pick_row(logits[row], seeds[row], symbols[row], push[row])
            if winner >= 0:
                logits[row] = -np.inf
                logits[row, winner] = 0
