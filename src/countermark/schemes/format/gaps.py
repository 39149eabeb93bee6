"""The gaps between words, as sites of the fountain code whose spelling may change in length."""

import numpy as np

from countermark.kernels.arrays import Flags, Ints, Words
from countermark.kernels.jit import kernel
from countermark.kernels.siphash import siphash
from countermark.schemes.format.fountain.sites import (
    FNV_BASIS,
    SITE,
    Codes,
    Sites,
    Values,
    count_bits,
    digested,
    lowest_bit,
)

LONGEST_GAP = 3
_CODE_BITS = 21


def packed(spellings: list[str]) -> Words:
    """Each spelling as one word, its first character lowest."""
    words = (sum(ord(it) << _CODE_BITS * at for at, it in enumerate(gap)) for gap in spellings)
    return np.fromiter(words, np.uint64)


@kernel
def find_gaps(
    key: Words,
    codes: Codes,
    skeleton: Codes,
    words: tuple[Ints, Ints, Flags],
    known: tuple[Words, Values],
    width: int,
    offset: int,
) -> Sites:
    """The gaps of one piece whose spelling is known. `known` gives each spelling's value."""
    starts, ends, in_markup = words
    spellings, values = known
    sites = np.empty(len(starts), SITE)
    count = 0
    pair = np.zeros(2, np.uint64)
    for word in range(len(starts)):
        digest = FNV_BASIS
        for at in range(starts[word], ends[word]):
            digest = digested(digest, min(skeleton[at], 127))
        pair[0], pair[1] = pair[1], digest
        length = starts[word] - ends[word - 1]
        if word == 0 or length > LONGEST_GAP:
            continue
        spelling = np.uint64(0)
        for at in range(length):
            spelling |= np.uint64(codes[ends[word - 1] + at]) << np.uint64(_CODE_BITS * at)
        value = -1
        for index in range(len(spellings)):
            value = values[index] if spellings[index] == spelling else value
        if value >= 0:
            site, start = sites[count], starts[word - 1]
            site["seed"] = siphash(key, pair)
            site["start"], site["length"] = offset + start, ends[word] - start
            site["slots"] = ((1 << length) - 1) << (ends[word - 1] - start)
            site["width"], site["value"], site["is_gap"] = width, value, True
            site["idle"] = in_markup[word - 1] or in_markup[word]
            count += 1
    return sites[:count]


@kernel
def respaced(codes: Codes, offset: int, sites: Sites, spellings: Words) -> Codes:
    """`codes`, which begin at `offset` in the text, with each site's gap spelled anew."""
    written = np.empty(len(codes) + LONGEST_GAP * len(sites), np.uint32)
    read = count = 0
    for index in range(len(sites)):
        site, spelling = sites[index], spellings[index]
        gap = site["start"] - offset + lowest_bit(site["slots"])
        for at in range(read, gap):
            written[count] = codes[at]
            count += 1
        read = gap + count_bits(site["slots"])
        for at in range(LONGEST_GAP):
            code = spelling >> np.uint64(_CODE_BITS * at) & np.uint64(2**_CODE_BITS - 1)
            written[count] = code
            count += code != 0
    for at in range(read, len(codes)):
        written[count] = codes[at]
        count += 1
    return written[:count]
