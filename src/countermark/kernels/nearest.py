"""Tries every short payload against the fountain code's equations, 64 equations at a time."""

import numpy as np

from countermark.kernels.arrays import Words
from countermark.kernels.bits import count_bits, lowest_bit
from countermark.kernels.jit import kernel
from countermark.kernels.parity import HEAD_BITS, equation, head_of
from countermark.kernels.sites import Sites

SHORT_BITS = 16
_LENGTHS = (0, 8, 12, SHORT_BITS)
_ONE = np.uint64(1)


@kernel
def _columns(sites: Sites) -> Words:
    """A row of bits for each unknown of the head and of a short body, then one for the rest."""
    total = 0
    for index in range(len(sites)):
        total += sites[index]["width"]
    columns = np.zeros((HEAD_BITS + SHORT_BITS + 1, total // 64 + 1), np.uint64)
    count = 0
    for index in range(len(sites)):
        site = sites[index]
        for bit in range(site["width"]):
            head, body = equation(site["seed"], bit)
            word, place = count // 64, np.uint64(count % 64)
            for unknown in range(HEAD_BITS):
                columns[unknown, word] |= (head >> np.uint64(unknown) & _ONE) << place
            for unknown in range(SHORT_BITS):
                columns[HEAD_BITS + unknown, word] |= (body >> np.uint64(unknown) & _ONE) << place
            rest = (head >> np.uint64(HEAD_BITS)) ^ np.uint64(site["value"] >> bit & 1)
            columns[-1, word] |= rest << place
            count += 1
    return columns


@kernel
def nearest_short_messages(key: Words, sites: Sites) -> Words:
    """For each length up to `SHORT_BITS`, the message that breaks the fewest equations."""
    columns = _columns(sites)
    # [byte of the message, its value]: the XOR of that byte's columns.
    sums = np.zeros((4, 256, columns.shape[1]), np.uint64)
    for byte in range(4):
        for value in range(1, 256):
            for word in range(columns.shape[1]):
                column = columns[8 * byte + lowest_bit(value), word]
                sums[byte, value, word] = sums[byte, value & (value - 1), word] ^ column
    nearest = np.empty((len(_LENGTHS), 2), np.uint64)
    for row, bits in enumerate(_LENGTHS):
        fewest = 64 * columns.shape[1]
        for body in range(1 << bits):
            head = int(np.int64(head_of(key, bits, np.uint64(body))))
            broken = 0
            for word in range(columns.shape[1]):
                of_head = sums[0, head & 255, word] ^ sums[1, head >> 8, word]
                of_body = sums[2, body & 255, word] ^ sums[3, body >> 8, word]
                broken += count_bits(of_head ^ of_body ^ columns[-1, word])
            if broken < fewest:
                fewest, nearest[row, 0], nearest[row, 1] = broken, head, body
    return nearest
