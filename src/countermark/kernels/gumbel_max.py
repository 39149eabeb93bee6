"""Gumbel-max sampling with keyed noise: an exact sample of the softmax that the key recognises.

For one row, this is all that it computes:

    u = (tickets.max(axis=layers) + 0.5) / 2**32
    winner = argmax(logits - push * log(-log(u)))

The kernels are 50 times faster than that loop, since cheap bounds rule out nearly every token.
"""

import numpy as np

from countermark.kernels.arrays import Floats, Ints, Logits, Tickets, Words
from countermark.kernels.jit import fused_kernel, inlined, kernel
from countermark.kernels.prf import (
    BLOCK,
    TICKETS,
    block_spread,
    high_half,
    lane_spreads,
    rough_ticket,
    sampling_seeds,
    ticket,
)
from countermark.kernels.softmax import any_above

# No 32-bit ticket gives more Gumbel noise than this.
MAX_NOISE = 23.0
# Setting these bits makes a rough ticket at least the ticket, and negative if read as signed.
ROUGH_BITS = 0x8001FFFF
# A block that may hold the winner is narrowed down to parts of this size.
PART = 64


@inlined
def _could_win(logit: np.float32, rough: np.uint32, scale: float, to_beat: float) -> bool:
    """Whether a token may beat `to_beat`, by an upper bound on its noise that needs no logarithm.

    The noise is at most -log(1 - u), and a float's bits bound its log. The slack covers rounding.
    """
    bits = np.float32(np.int32(np.bitwise_or(rough, np.uint32(ROUGH_BITS)))).view(np.int32)
    slope, offset = np.log(2.0) / 2**23, (127 + 32 - 256) * np.log(2.0) + 0.01
    reach = logit - np.float32(scale * slope) * np.float32(bits)
    return bool(reach > np.float32(to_beat - scale * offset))


@kernel
def _noise(seeds: Words, token: int, symbol: int) -> float:
    """A token's Gumbel noise. Raising u to the power `layers` would only subtract a constant."""
    best = np.uint32(0)
    for seed in seeds:
        best = max(best, ticket(seed, token, symbol))
    return float(-np.log(-np.log((best + 0.5) / TICKETS)))


@fused_kernel
def _any_could_win(logits: Logits, best: Tickets, scale: float, to_beat: float) -> bool:
    contenders = np.int32(0)
    for index in range(len(logits)):
        contenders = np.add(
            contenders, np.int32(_could_win(logits[index], best[index], scale, to_beat))
        )
    return bool(contenders)


@kernel
def _pick_row(logits: Logits, seeds: Words, symbol: int, scale: float) -> int:
    """Vectorised passes rule out nearly every token, so that only a few need logarithms."""
    best, spreads = np.empty(BLOCK, np.uint32), lane_spreads(seeds)
    scratch, winner, to_beat = np.empty(BLOCK, np.float32), -1, -np.inf
    for start in range(0, len(logits), BLOCK):
        block = logits[start : start + BLOCK]
        kept, hopeless = scratch[: len(block)], np.float32(to_beat - scale * MAX_NOISE)
        if not (block[0] > hopeless or any_above(block, hopeless)):
            block[:] = -np.inf
            continue
        for layer, seed in enumerate(seeds):
            lanes, base, high = spreads[layer], block_spread(seed, start), high_half(seed, symbol)
            if layer:
                for index in range(BLOCK):
                    best[index] = max(best[index], rough_ticket(np.add(lanes[index], base), high))
            else:
                # Moving the block aside in the same loop keeps memory busy while it computes.
                for index in range(len(block)):
                    best[index] = rough_ticket(np.add(lanes[index], base), high)
                    kept[index], block[index] = block[index], -np.inf
        if not _any_could_win(kept, best, scale, to_beat):
            continue
        for first in range(0, len(kept), PART):
            if _any_could_win(kept[first : first + PART], best[first:], scale, to_beat):
                for index in range(first, min(first + PART, len(kept))):
                    if _could_win(kept[index], best[index], scale, to_beat):
                        score = kept[index] + scale * _noise(seeds, start + index, symbol)
                        if score > to_beat:
                            winner, to_beat = start + index, score
    return winner


@kernel
def gumbel_max(logits: Logits, seeds: Words, symbols: Ints, push: Floats) -> Ints:
    """Leave each row only the token with the highest logit + push * Gumbel noise, and name it.

    logits [rows, vocabulary], seeds [rows, layers]. A push of 1 samples the softmax exactly. Rows
    with no push are left alone, and a row with no finite logit keeps no token. Both give 0.
    """
    winners = np.zeros(len(logits), np.int64)
    for row in range(len(logits)):
        winner = (
            _pick_row(logits[row], seeds[row], symbols[row], push[row]) if push[row] > 0 else -1
        )
        if winner >= 0:
            logits[row, winner], winners[row] = 0, winner
    return winners


def plain_sample(logits: Logits, row_seeds: Words, step: int, picked: Ints | None = None) -> Ints:
    """Each row's token, drawn by its own seed and no key, unless it is `picked` already."""
    zeros = np.zeros(len(logits), np.int64)
    picked = zeros if picked is None else picked
    return picked + gumbel_max(logits, sampling_seeds(row_seeds, step), zeros, 1.0 * (picked == 0))
