"""The places that the fountain code writes to: the letters of a word, or the gap between two."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from countermark.kernels.arrays import Floats, Ints, Words
from countermark.kernels.jit import inlined, kernel
from countermark.kernels.prf import scramble
from countermark.kernels.siphash import siphash

SITE = np.dtype(
    [
        ("seed", np.uint64),  # keyed hash of the word, or of both words of a gap
        ("start", np.int64),  # offset of that word or those words in the text
        ("carrier_mask", np.uint64),  # bit i: the character i places after `start` is a carrier
        ("length", np.uint8),
        ("width", np.uint8),  # bits held
        ("value", np.uint8),  # 0 if no homoglyph is present
        ("is_gap", np.bool_),
        ("idle", np.bool_),  # the writer leaves it plain
    ],
    align=True,
)

Sites = NDArray[np.void]
Values = NDArray[np.uint8]

MOST_WORD_BITS = 8

FNV_BASIS = np.uint64(0xCBF29CE484222325)
_FNV_PRIME = np.uint64(0x100000001B3)


@inlined
def add_to_digest(digest: np.uint64, plain: int | np.uint32) -> np.uint64:
    """Only ASCII letters count, so that case, quotes and accents may change."""
    lower = plain | 32
    return (digest ^ np.uint64(lower)) * _FNV_PRIME if 97 <= lower <= 122 else digest


@kernel
def first_of_each(sites: Sites, limit: int) -> Ints:
    """The first `limit` sites whose context is new. A repeat holds nothing more."""
    seen = {np.uint64(0)}
    firsts = np.empty(min(limit, len(sites)), np.int64)
    count = 0
    for index in range(len(sites)):
        if count == limit:
            break
        if sites[index]["seed"] not in seen:
            seen.add(sites[index]["seed"])
            firsts[count] = index
            count += 1
    return firsts[:count]


@inlined
def count_bits(word: np.uint64) -> int:
    word -= (word >> np.uint64(1)) & np.uint64(0x5555555555555555)
    pairs = np.uint64(0x3333333333333333)
    word = (word & pairs) + ((word >> np.uint64(2)) & pairs)
    word = (word + (word >> np.uint64(4))) & np.uint64(0x0F0F0F0F0F0F0F0F)
    return int(np.int64((word * np.uint64(0x0101010101010101)) >> np.uint64(56)))


@inlined
def lowest_bit(word: int | np.uint64) -> int:
    """The index of the lowest set bit, or 64 if there is none."""
    return count_bits(~np.uint64(word) & (np.uint64(word) - np.uint64(1)))


def join_sites(parts: Sequence[Sites]) -> Sites:
    """`np.concatenate`, by whole records: on these arrays it would copy field by field."""
    records = np.dtype((np.void, SITE.itemsize))
    return np.concatenate([np.empty(0, records), *(part.view(records) for part in parts)]).view(
        SITE
    )


# The message, and the equations that tie it to the sites.

LENGTH_BITS = 4
HEAD_BITS = 16

_HEAD = np.uint64(2**HEAD_BITS - 1)
_LENGTH = np.uint64(2**LENGTH_BITS - 1)
# The bit above the head in a row: the mask, to which the solver adds the observed bit.
CONSTANT = np.uint64(2**HEAD_BITS)
STEP = np.uint64(0x9E3779B97F4A7C15)


def gains(corrupted: float) -> Floats:
    """[width, agrees]: log2 of a likelihood ratio, whose mean is 1 at a site with no mark.

    The alternative is that a share `corrupted` of the sites hold random values.
    """
    agreeing = np.log2(corrupted + (1 - corrupted) * 2.0 ** np.arange(MOST_WORD_BITS + 1))
    return np.stack([np.full_like(agreeing, np.log2(corrupted)), agreeing], axis=1)


_SEARCH_GAINS = gains(1 / 8)
# A span is followed until it has lost this many bits since its best point.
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
def best_span(sites: Sites, message: Words) -> tuple[int, int, float]:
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
def span_extent(sites: Sites, message: Words, origin: int, step: int) -> int:
    """How many sites, from `origin` on in the direction `step`, belong to the marked span."""
    count, best, total = 0, 0.0, 0.0
    index = origin
    while 0 <= index < len(sites) and total > best - _GIVE_UP:
        total += _gain(sites, index, message)
        index += step
        if total > best:
            count, best = abs(index - origin), total
    return count
