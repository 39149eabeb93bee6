"""The fountain code's equations over GF(2): writing them and counting agreement.

A message is two words. The head holds a length code and a keyed tag, and the body the payload.
Marked text depends on `head_of` and `equation`. The golden vectors pin them.
"""

import numpy as np

from countermark.kernels.arrays import Floats, Words
from countermark.kernels.jit import inlined, kernel
from countermark.kernels.prf import scramble
from countermark.kernels.siphash import siphash
from countermark.schemes.format.fountain.sites import (
    MOST_WORD_BITS,
    Sites,
    Values,
    count_bits,
)

LENGTH_BITS = 4
HEAD_BITS = 16

_HEAD = np.uint64(2**HEAD_BITS - 1)
_LENGTH = np.uint64(2**LENGTH_BITS - 1)
# The bit above the head in a row: the mask, to which the solver adds the observed bit.
CONSTANT = np.uint64(2**HEAD_BITS)
STEP = np.uint64(0x9E3779B97F4A7C15)


def gains(spoiled: float) -> Floats:
    """[width, agrees]: log2 of a likelihood ratio, whose mean is 1 at a site with no mark.

    The alternative is that a share `spoiled` of the sites hold random values.
    """
    agreeing = np.log2(spoiled + (1 - spoiled) * 2.0 ** np.arange(MOST_WORD_BITS + 1))
    return np.stack([np.full_like(agreeing, np.log2(spoiled)), agreeing], axis=1)


_SEARCH_GAINS = gains(1 / 8)
# A stretch is followed until it has lost this many bits since its best point.
_GIVE_UP = 48


@kernel
def head_of(key: Words, bits: int, value: np.uint64) -> np.uint64:
    length = np.uint64(max(bits // 4 - 1, 0))
    # Three words, so that no tag is also the seed of a site.
    tag = siphash(key, (length, np.uint64(value), np.uint64(0)))
    return (tag << np.uint64(LENGTH_BITS) | length) & _HEAD


@kernel
def payload_bits(head: np.uint64) -> int:
    length = int(np.int64(head & _LENGTH))
    return 4 * length + 4 if length else 0


@inlined
def equation(seed: np.uint64, bit: int) -> tuple[np.uint64, np.uint64]:
    head = scramble(seed + np.uint64(2 * bit + 1) * STEP) & (_HEAD | CONSTANT)
    return head, scramble(seed + np.uint64(2 * bit + 2) * STEP)


@kernel
def _expected(seed: np.uint64, width: int, head: np.uint64, body: np.uint64) -> int:
    value = 0
    for bit in range(width):
        row_head, row_body = equation(seed, bit)
        value |= (count_bits((row_head & (head | CONSTANT)) ^ (row_body & body)) & 1) << bit
    return value


@kernel
def expected_values(sites: Sites, message: Words) -> Values:
    values = np.empty(len(sites), np.uint8)
    for index in range(len(sites)):
        site = sites[index]
        values[index] = _expected(site["seed"], site["width"], message[0], message[1])
    return values


@inlined
def _gain(sites: Sites, index: int, message: Words) -> float:
    site = sites[index]
    agrees = _expected(site["seed"], site["width"], message[0], message[1]) == site["value"]
    return float(_SEARCH_GAINS[site["width"], np.int64(agrees)])


@kernel
def best_run(sites: Sites, message: Words) -> tuple[int, int, float]:
    """The run of sites that agrees best with the message, and its gain in bits."""
    best, start, total, peak = (0, 0, 0.0), 0, 0.0, 0.0
    for index in range(len(sites)):
        total += _gain(sites, index, message)
        peak = max(peak, total)
        if total <= max(peak - _GIVE_UP, 0):
            start, total, peak = index + 1, 0.0, 0.0
        elif total > best[2]:
            best = (start, index + 1, total)
    return best


@kernel
def reach(sites: Sites, message: Words, origin: int, step: int) -> int:
    """How many sites, from `origin` on in the direction `step`, belong to the marked stretch."""
    count, best, total = 0, 0.0, 0.0
    index = origin
    while 0 <= index < len(sites) and total > best - _GIVE_UP:
        total += _gain(sites, index, message)
        index += step
        if total > best:
            count, best = abs(index - origin), total
    return count
