"""A token's ticket: 32 random-looking bits from a step's seed and the token's id.

Marked text depends on every constant here. The golden vectors pin them.
"""

import numpy as np

from countermark.kernels.arrays import Flags, Floats, Ints, Tickets, Words
from countermark.kernels.jit import inlined, kernel

TICKETS = 2.0**32
# Scratch rows of up to this many tokens stay in the first-level cache.
MAX_BLOCK = 2048
# A row of logits is worked on, or skipped, in blocks of this many. It must be a power of two.
BLOCK = 1024
_LANES = np.arange(MAX_BLOCK, dtype=np.uint32)


# numba widens operators to 64 bits, which halves the vectors. NumPy's functions keep 32.
@inlined
def _fold(value: np.uint32, bits: int) -> np.uint32:
    return np.uint32(np.bitwise_xor(value, np.right_shift(value, np.uint32(bits))))


@inlined
def _times(value: np.uint32, factor: int) -> np.uint32:
    return np.uint32(np.multiply(value, np.uint32(factor)))


@inlined
def lane(start: int, index: int) -> np.uint32:
    """start + index, read from a table because a loop counter would be 64 bits wide."""
    return np.uint32(np.add(_LANES[index], np.uint32(start)))


@inlined
def token_spread(low: np.uint32, token: int | np.integer) -> np.uint32:
    return _times(np.bitwise_xor(np.uint32(token), low), 0x85EBCA6B)


@inlined
def rough_ticket(spread: np.uint32, high: np.uint32) -> np.uint32:
    """A ticket but for its last step, which leaves the top 15 bits as they are."""
    value = np.add(_fold(spread, 15), high)
    value = _times(_fold(value, 16), 0x21F0AAAD)
    return _times(_fold(value, 15), 0x735A2D97)


@inlined
def finished(rough: np.uint32) -> np.uint32:
    return _fold(rough, 15)


@inlined
def split_ticket(low: np.uint32, high: np.uint32, token: int | np.integer) -> np.uint32:
    """For one seed this permutes the ids; for one id it is exactly uniform over seeds."""
    return finished(rough_ticket(token_spread(low, token), high))


@inlined
def high_half(seed: np.uint64, symbol: int | np.integer) -> np.uint32:
    """Each payload symbol has tickets of its own. Without a payload the symbol is 0."""
    return np.uint32(
        np.add(np.uint32(seed >> np.uint64(32)), _times(np.uint32(symbol), 0x9E3779B9))
    )


@inlined
def ticket(seed: np.uint64, token: int | np.integer, symbol: int | np.integer) -> np.uint32:
    return split_ticket(np.uint32(seed), high_half(seed, symbol), token)


@kernel
def lane_spreads(seeds: Words) -> Tickets:
    """[layers, BLOCK]. Adding `block_spread` gives a ticket's first product, with no multiply."""
    spreads = np.empty((len(seeds), BLOCK), np.uint32)
    for layer, seed in enumerate(seeds):
        low = np.uint32(seed & np.uint64(BLOCK - 1))
        for index in range(BLOCK):
            spreads[layer, index] = token_spread(low, lane(0, index))
    return spreads


@inlined
def block_spread(seed: np.uint64, start: int) -> np.uint32:
    return token_spread(np.uint32(seed & ~np.uint64(BLOCK - 1)), start)


@inlined
def scramble(word: np.uint64) -> np.uint64:
    """SplitMix64's output function: an unkeyed mix, for hash tables and sampling noise."""
    word = (word ^ (word >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    word = (word ^ (word >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return word ^ (word >> np.uint64(31))


@kernel
def draw_tickets(seeds: Words, tokens: Ints, symbols: Ints) -> Tickets:
    """seeds [positions, layers], tokens and symbols [positions] -> [positions, layers]."""
    tickets = np.empty(seeds.shape, np.uint32)
    for position in range(seeds.shape[0]):
        for layer in range(seeds.shape[1]):
            seed = seeds[position, layer]
            tickets[position, layer] = ticket(seed, tokens[position], symbols[position])
    return tickets


@inlined
def _log(value: float) -> float:
    """To double precision, for a normal positive value. Unlike the library's, it vectorises."""
    bits = np.float64(value).view(np.int64)
    # The offset is the square root of a half, which centres the mantissa on 1.
    twos = (bits - 0x3FE6A09E667F3BCD) >> 52
    mantissa = np.int64(bits - (twos << 52)).view(np.float64)
    ratio = (mantissa - 1) / (mantissa + 1)
    square = ratio * ratio
    low = 1 + square * (1 / 3 + square * (1 / 5 + square * (1 / 7 + square * (1 / 9))))
    high = 1 / 11 + square * (1 / 13 + square * (1 / 15 + square * (1 / 17 + square * (1 / 19))))
    fourth = square * square
    return float(np.int32(twos) * np.log(2.0) + 2 * ratio * (low + high * fourth * fourth * square))


@kernel
def exponential_scores(tickets: Tickets) -> Floats:
    """-log(1 - u), where u = (best ticket) ** layers. Unmarked text gives Exp(1) draws."""
    scores = np.empty(len(tickets))
    for position in range(len(tickets)):
        best = tickets[position, 0]
        for layer in range(1, tickets.shape[1]):
            best = max(best, tickets[position, layer])
        scores[position] = uniform = (best + 0.5) / TICKETS
        for _ in range(1, tickets.shape[1]):
            scores[position] *= uniform
    for position in range(len(scores)):
        scores[position] = -_log(1 - scores[position])
    return scores


@kernel
def green_depths(tickets: Tickets, cut: int) -> Ints:
    """In how many nested green lists each token lies. A ticket is green from `cut` up."""
    depths = np.zeros(len(tickets), np.int64)
    for position in range(len(tickets)):
        inside = True
        for layer in range(tickets.shape[1]):
            inside &= tickets[position, layer] >= cut
            depths[position] += inside
    return depths


@inlined
def _noise(row_seed: np.uint64, step: int, stream: int) -> np.uint64:
    return scramble(row_seed + scramble(np.uint64(4 * step + stream + 1)))


@kernel
def step_chances(row_seeds: Words, step: int) -> tuple[Floats, Floats]:
    """Two uniform draws for each row, which owe nothing to the key or to the rest of the batch."""
    chances = np.empty((2, len(row_seeds)))
    for stream in range(2):
        for row, seed in enumerate(row_seeds):
            chances[stream, row] = (_noise(seed, step, stream) >> np.uint64(11)) / 2.0**53
    return chances[0], chances[1]


@kernel
def plain_pushes(new: Flags, row_seeds: Words, step: int, free_share: float) -> Floats:
    """1 for each row in a `new` context, unless its first chance leaves this step unmarked."""
    return (new & (step_chances(row_seeds, step)[0] >= free_share)).astype(np.float64)


@kernel
def sampling_seeds(row_seeds: Words, step: int) -> Words:
    """[rows, 1] seeds with which `pick` draws a plain, unmarked sample."""
    seeds = np.empty((len(row_seeds), 1), np.uint64)
    for row, seed in enumerate(row_seeds):
        seeds[row, 0] = _noise(seed, step, 2)
    return seeds
