"""Bit tricks on 64-bit words. LLVM turns the count of set bits into one instruction."""

import numpy as np

from countermark.kernels.jit import inlined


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
