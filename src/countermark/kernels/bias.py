"""Raise the logits of green tokens, in place, with no permutation of the vocabulary."""

import numpy as np

from countermark.kernels.arrays import Floats, Ints, Logits, Tickets, Words
from countermark.kernels.jit import inlined, kernel
from countermark.kernels.tickets import MAX_BLOCK, lane, split_ticket, ticket


@kernel
def bias_nested(
    logits: Logits, seeds: Words, turns: Tickets, cut: int, deltas: Floats, push: Floats
) -> None:
    """Add push * deltas[k] to each token that is green in layers 0 to k.

    logits [rows, vocabulary], seeds [rows, layers]. A row's `turn` is added to its tickets, which
    selects another slice of the same partition. Rows with no push are left alone.
    """
    green_from = np.uint32(cut)
    inside = np.empty(MAX_BLOCK, np.float32)
    for row in range(len(logits)):
        if push[row] == 0:
            continue
        turn = turns[row]
        for start in range(0, logits.shape[1], MAX_BLOCK):
            block = logits[row, start : start + MAX_BLOCK]
            inside[:] = push[row]
            for layer in range(len(deltas)):
                seed, delta = seeds[row, layer], np.float32(deltas[layer])
                for index in range(len(block)):
                    green = np.add(ticket(seed, lane(start, index), 0), turn) >= green_from
                    inside[index] *= np.float32(green)
                    block[index] += inside[index] * delta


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
    low_half = np.empty(MAX_BLOCK, np.uint32)
    high_half = np.empty(MAX_BLOCK, np.uint32)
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
                    low_half[index] = low if lower else low_half[index]
                    high_half[index] = high if lower else high_half[index]
            for index in range(len(block)):
                drawn = split_ticket(low_half[index], high_half[index], lane(start, index))
                block[index] += bias * np.float32(drawn >= np.uint32(cut))
