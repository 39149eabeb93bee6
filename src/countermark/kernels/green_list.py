"""The green-list step: add a bias to the green tokens' logits, with no shuffled vocabulary."""

import numpy as np

from countermark.kernels.arrays import Floats, Ints, Logits, Tickets, Words
from countermark.kernels.jit import inlined, kernel
from countermark.kernels.prf import (
    BLOCK,
    MAX_BLOCK,
    block_spread,
    finished,
    high_half,
    lane,
    lane_spreads,
    rough_ticket,
    split_ticket,
)
from countermark.kernels.softmax import any_above


@inlined
def _if_green(
    bias: np.float32, rough: np.uint32, turn: np.uint32, last_red: np.int32
) -> np.float32:
    return bias * np.float32(np.int32(np.add(finished(rough), turn)) > last_red)


@kernel
def bias_nested(
    logits: Logits, seeds: Words, turns: Tickets, cut: int, deltas: Floats, push: Floats
) -> None:
    """Add push * deltas[k] to each token that is green in layers 0 to k.

    logits [rows, vocabulary], seeds [rows, layers]. A row's `turn` is added to its tickets, which
    selects another slice of the same partition. Rows with no push are left alone.
    """
    # Adding 2³¹ to both sides lets a signed SIMD comparison act as an unsigned one.
    last_red = np.int32(cut - 1 - 2**31)
    added, drawn = np.zeros(BLOCK, np.float32), np.empty(BLOCK, np.uint32)
    for row in range(len(logits)):
        if push[row] == 0:
            continue
        turn, spreads = np.add(turns[row], np.uint32(2**31)), lane_spreads(seeds[row])
        for start in range(0, logits.shape[1], BLOCK):
            block = logits[row, start : start + BLOCK]
            if block[0] == -np.inf and not any_above(block, np.float32(-np.inf)):
                continue
            # From the innermost list outward: a red ticket cancels all that lies within it.
            for layer in range(len(deltas) - 1, -1, -1):
                seed, lanes = seeds[row, layer], spreads[layer]
                base, high = block_spread(seed, start), high_half(seed, 0)
                bias = np.float32(push[row] * deltas[layer])
                for index in range(BLOCK):
                    drawn[index] = rough_ticket(np.add(lanes[index], base), high)
                if layer:
                    for index in range(BLOCK):
                        added[index] = _if_green(added[index] + bias, drawn[index], turn, last_red)
                else:
                    for index in range(len(block)):
                        block[index] += _if_green(added[index] + bias, drawn[index], turn, last_red)
            if len(deltas) > 1:
                added[:] = 0


@inlined
def _rank(seed: np.uint64, token: int | np.integer) -> np.uint32:
    # The halves are swapped: the ticket that ranks a seed must not also colour the token.
    return split_ticket(np.uint32(seed >> np.uint64(32)), np.uint32(seed), token)


@kernel
def self_hash_seeds(seeds: Words, tokens: Ints) -> Words:
    """[positions, 1]: of each row's seeds, the one that ranks lowest with the row's token."""
    chosen = np.empty((len(seeds), 1), np.uint64)
    for row in range(len(seeds)):
        lowest = np.uint32(0xFFFFFFFF)
        for column in range(seeds.shape[1]):
            rank = _rank(seeds[row, column], tokens[row])
            if rank <= lowest:
                lowest, chosen[row, 0] = rank, seeds[row, column]
    return chosen


@kernel
def bias_self_hash(logits: Logits, seeds: Words, cut: int, delta: float, push: Floats) -> None:
    """Add push * delta to each token that is green under the seed `self_hash_seeds` gives it."""
    lowest = np.empty(MAX_BLOCK, np.uint32)
    low_halves = np.empty(MAX_BLOCK, np.uint32)
    high_halves = np.empty(MAX_BLOCK, np.uint32)
    for row in range(len(logits)):
        if push[row] == 0:
            continue
        bias = np.float32(push[row] * delta)
        for start in range(0, logits.shape[1], MAX_BLOCK):
            block = logits[row, start : start + MAX_BLOCK]
            lowest[:] = 0xFFFFFFFF
            for seed in seeds[row]:
                low, high = np.uint32(seed), np.uint32(seed >> np.uint64(32))
                for index in range(len(block)):
                    rank = _rank(seed, lane(start, index))
                    lower = rank <= lowest[index]
                    lowest[index] = min(rank, lowest[index])
                    low_halves[index] = low if lower else low_halves[index]
                    high_halves[index] = high if lower else high_halves[index]
            for index in range(len(block)):
                drawn = split_ticket(low_halves[index], high_halves[index], lane(start, index))
                block[index] += bias * np.float32(drawn >= np.uint32(cut))
