"""The places that the fountain code writes to: the letters of a word, or the gap between two."""

import numpy as np
from numpy.typing import NDArray

from countermark.kernels.arrays import Flags, Ints, Words
from countermark.kernels.jit import inlined, kernel
from countermark.kernels.siphash import siphash

SITE = np.dtype(
    [
        ("seed", np.uint64),  # keyed hash of the word, or of both words of a gap
        ("start", np.int64),  # offset of that word or those words in the text
        ("slots", np.uint64),  # bit i: the character i places after `start` is a carrier
        ("length", np.uint8),
        ("width", np.uint8),  # bits held
        ("value", np.uint8),  # 0 if no twin is present
        ("is_gap", np.bool_),
        ("idle", np.bool_),  # the writer leaves it plain
    ],
    align=True,
)

Sites = NDArray[np.void]
Codes = NDArray[np.uint32]
Values = NDArray[np.uint8]
# For each ASCII code: its twin, or 0 if it is no carrier.
Twins = NDArray[np.uint16]

GAP_BITS = 2
MOST_WORD_BITS = 8

FNV_BASIS = np.uint64(0xCBF29CE484222325)
_FNV_PRIME = np.uint64(0x100000001B3)


@inlined
def _index_of(spaces: Codes, code: np.uint32) -> int:
    found = -1
    for index in range(len(spaces)):
        if spaces[index] == code:
            found = index
    return found


@inlined
def digested(digest: np.uint64, plain: int | np.uint32) -> np.uint64:
    """Only ASCII letters count, so that case, quotes and accents may change."""
    lower = plain | 32
    return (digest ^ np.uint64(lower)) * _FNV_PRIME if 97 <= lower <= 122 else digest


@kernel
def find_sites(
    key: Words,
    codes: Codes,
    skeleton: Codes,
    words: tuple[Ints, Ints, Flags],
    alphabet: tuple[Twins, Codes],
    offset: int,
    use_letters: bool,
) -> Sites:
    """The sites of one piece in order. `words` is their starts, ends, and which are in markup."""
    starts, ends, in_markup = words
    twins, spaces = alphabet
    sites = np.empty(2 * len(starts), SITE)
    count = 0
    word_alone, word_pair = np.zeros(1, np.uint64), np.zeros(2, np.uint64)
    for word in range(len(starts)):
        start, end = starts[word], ends[word]
        digest = FNV_BASIS
        slots = width = value = 0
        for at in range(start, end):
            plain = min(skeleton[at], 127)
            digest = digested(digest, plain)
            carries = (twins[plain] != 0) & (width < MOST_WORD_BITS)
            slots |= carries << (at - start)
            value |= (carries & (codes[at] != plain)) << width
            width += carries
        word_alone[0] = digest
        word_pair[0], word_pair[1] = word_pair[1], digest

        space = _index_of(spaces, codes[start - 1]) if word and ends[word - 1] == start - 1 else -1
        if space >= 0:
            site = sites[count]
            site["seed"] = siphash(key, word_pair)
            site["start"], site["length"] = offset + starts[word - 1], end - starts[word - 1]
            site["slots"] = 1 << (start - 1 - starts[word - 1])
            site["width"], site["value"], site["is_gap"] = GAP_BITS, space, True
            site["idle"] = in_markup[word - 1] or in_markup[word]
            count += 1
        if width:
            site = sites[count]
            site["seed"] = siphash(key, word_alone)
            site["start"], site["length"], site["slots"] = offset + start, end - start, slots
            site["width"], site["value"], site["is_gap"] = width, value, False
            site["idle"] = in_markup[word] or not use_letters
            count += 1
    return sites[:count]


@kernel
def write_sites(
    codes: Codes,
    skeleton: Codes,
    offset: int,
    sites: Sites,
    values: Values,
    alphabet: tuple[Twins, Codes],
) -> None:
    """`codes` and `skeleton` begin at `offset` in the text."""
    twins, spaces = alphabet
    for index in range(len(sites)):
        site, value = sites[index], int(values[index])
        slots = int(np.int64(site["slots"]))
        while slots:
            at = site["start"] - offset + lowest_bit(slots)
            slots &= slots - 1
            if site["is_gap"]:
                codes[at] = spaces[value]
            else:
                codes[at] = twins[skeleton[at]] if value & 1 else skeleton[at]
                value >>= 1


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


@kernel
def maybe_marked(sites: Sites, plain_bits: int) -> Flags:
    """False for idle sites without a twin, and throughout `plain_bits` or more without one.

    Words and gaps are judged apart, since one kind is often erased while the other is not.
    """
    keep = np.empty(len(sites), np.bool_)
    run_starts, run_bits = np.zeros(2, np.int64), np.zeros(2, np.int64)
    for index in range(len(sites)):
        site = sites[index]
        kind = np.int64(site["is_gap"])
        keep[index] = site["value"] != 0 or not site["idle"]
        if site["value"]:
            run_starts[kind], run_bits[kind] = index + 1, 0
        elif not site["idle"]:
            run_bits[kind] += site["width"]
            if run_bits[kind] >= plain_bits:
                for earlier in range(run_starts[kind], index + 1):
                    keep[earlier] &= sites[earlier]["is_gap"] != kind
                run_starts[kind] = index + 1
    return keep


# Bit tricks on 64-bit words. LLVM turns the count of set bits into one instruction.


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
