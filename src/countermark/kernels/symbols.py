"""Decoding a payload: the evidence for every symbol, and the message that gathers the most.

A message is a ring of bits. Slot j's symbol is the `width` bits from bit j * stride on, counting
from the least significant and wrapping round.
"""

import numpy as np

from countermark.kernels.arrays import Floats, Ints, Logits, Words
from countermark.kernels.jit import inlined, kernel
from countermark.kernels.pick import shortfall_bits
from countermark.kernels.siphash import siphash
from countermark.kernels.tickets import lane, ticket

BLOCK = 1024
# A ticket's grade is its 1 - u on a scale of four steps to a doubling, from 2**-16 up to 1.
GRADES = 64
_GRADE_SHIFT = 21
_GRADE_ZERO = (127 + 31 - 16) * 4
_edge_bits = (np.arange(GRADES + 1, dtype=np.int32) + _GRADE_ZERO) << _GRADE_SHIFT
GRADE_EDGES = np.concatenate(([0.0], _edge_bits.view(np.float32)[1:] / 2.0**31))


@kernel
def graded_symbol_table(
    table: Logits, seeds: Words, tokens: Ints, slots: Ints, log_ratios: Logits
) -> None:
    """To table[slot, symbol], add the log ratio of each token's best ticket under that symbol.

    `log_ratios` is [tokens, grades].
    """
    size = min(BLOCK, table.shape[1])
    best = np.empty(size, np.uint32)
    grades = np.empty(size, np.uint32)
    for row in range(len(tokens)):
        token, by_grade = tokens[row], log_ratios[row]
        for start in range(0, table.shape[1], size):
            best[:] = 0
            for seed in seeds[row]:
                for index in range(size):
                    best[index] = max(best[index], ticket(seed, token, lane(start, index)))
            for index in range(size):
                grade = np.int32(
                    np.int32(shortfall_bits(best[index]) >> _GRADE_SHIFT) - _GRADE_ZERO
                )
                grades[index] = min(max(grade, np.int32(0)), np.int32(GRADES - 1))
            block = table[slots[row], start : start + size]
            for index in range(size):
                block[index] += by_grade[grades[index]]


@inlined
def _rotated(message: np.uint64, bits: int, start: int) -> np.uint64:
    # Two shifts, because one shift by 64 is undefined.
    return (message >> np.uint64(start)) | (
        (message << np.uint64(1)) << np.uint64(bits - start - 1)
    )


@inlined
def _symbol(message: np.uint64, bits: int, start: int, width: int) -> np.uint64:
    return _rotated(message, bits, start) & np.uint64((1 << width) - 1)


@kernel
def ring_symbols(message: np.uint64, bits: int, width: int, stride: int) -> Ints:
    symbols = np.empty(bits // stride, np.int64)
    for slot in range(len(symbols)):
        symbols[slot] = _symbol(message, bits, slot * stride, width)
    return symbols


@kernel
def message_totals(table: Logits, messages: Words, bits: int, width: int, stride: int) -> Logits:
    totals = np.zeros(len(messages), np.float32)
    for slot in range(len(table)):
        evidence = table[slot]
        for index in range(len(messages)):
            totals[index] += evidence[_symbol(messages[index], bits, slot * stride, width)]
    return totals


@kernel
def differing_slots(messages: Words, message: np.uint64, bits: int, width: int) -> Words:
    """For stride 1: bit j is set where a message's symbol j is not that of `message`."""
    masks = np.zeros_like(messages)
    for shift in range(width):
        for index in range(len(messages)):
            masks[index] |= _rotated(messages[index] ^ message, bits, shift)
    return masks & (~np.uint64(0) >> np.uint64(64 - bits))


@kernel
def viterbi_messages(table: Logits, width: int) -> Words:
    """Candidates for the best message of a ring with stride 1.

    The trellis is run round the ring until it has forgotten its start. Each lap of the best path
    is a candidate, since that path need not bite its own tail.
    """
    bits, half = len(table), table.shape[1] // 2
    steps = 2 * bits + 2 * width
    totals, shared = np.zeros(2 * half, np.float32), np.empty(half, np.float32)
    dropped = np.empty((steps, half), np.uint8)
    for step in range(steps):
        choices = dropped[step]
        for state in range(half):
            even, odd = totals[2 * state], totals[2 * state + 1]
            choices[state] = odd > even
            shared[state] = odd if odd > even else even
        for top in range(2):
            evidence, into = table[step % bits, top * half :], totals[top * half :]
            for state in range(half):
                into[state] = shared[state] + evidence[state]

    path = np.empty(steps, np.uint64)
    symbol = int(totals.argmax())
    for step in range(steps - 1, -1, -1):
        path[step] = symbol & 1
        symbol = 2 * (symbol % half) + dropped[step, symbol % half]
    messages = np.zeros(steps - bits + 1, np.uint64)
    for first in range(len(messages)):
        for step in range(first, first + bits):
            messages[first] |= path[step] << np.uint64(step % bits)
    return messages


@kernel
def weakest_arc(
    slots: Ints, scores: Floats, mean: float, slot: int, size: int, length: int
) -> tuple[int, float]:
    """Token count and total of the arc of `length` slots through `slot` least above the mean."""
    counts, totals = np.zeros(size, np.int64), np.zeros(size)
    for row in range(len(slots)):
        counts[slots[row]] += 1
        totals[slots[row]] += scores[row]
    weakest, least = (0, 0.0), np.inf
    for start in range(slot - length + 1, slot + 1):
        count, total = 0, 0.0
        for member in range(start, start + length):
            count += counts[member % size]
            total += totals[member % size]
        if total - count * mean < least:
            weakest, least = (count, total), total - count * mean
    return weakest


@kernel
def permute(key: Words, values: Words, bits: int, inverse: bool) -> Words:
    """A keyed permutation of the numbers of `bits` bits: a Feistel network of six rounds."""
    half = np.uint64(bits // 2)
    mask = (np.uint64(1) << half) - np.uint64(1)
    permuted = np.empty_like(values)
    message = np.empty(1, np.uint64)
    for index, value in enumerate(values):
        left, right = value >> half, value & mask
        for turn in range(6):
            message[0] = np.uint64((5 - turn if inverse else turn) << 32) | right
            left, right = right, left ^ (siphash(key, message) & mask)
        permuted[index] = (right << half) | left
    return permuted
