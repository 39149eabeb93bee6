"""The uniform value that vLLM's watermark gives a token, built on Philox4x32-10.

The generator is from Salmon et al., "Parallel random numbers: as easy as 1, 2, 3" (2011).
"""

import numpy as np

from countermark.kernels.arrays import Floats, Ints
from countermark.kernels.jit import inlined, kernel

MASK = 2**32 - 1
# The letters WMCX and WMTK, which keep the hash of a context apart from that of a token.
CONTEXT_TAG, TOKEN_TAG = 0x574D4358, 0x574D544B

Block = tuple[int, int, int, int]


@inlined
def _philox(block: Block, low: int, high: int) -> Block:
    """Words are held in 64 bits. Products overflow into the sign, which the masks drop."""
    a, b, c, d = block
    for _ in range(10):
        first, second = a * 0xD2511F53, c * 0xCD9E8D57
        a, c = ((second >> 32) ^ b ^ low) & MASK, ((first >> 32) ^ d ^ high) & MASK
        b, d = second & MASK, first & MASK
        low, high = low + 0x9E3779B9, high + 0xBB67AE85
    return a, b, c, d


@inlined
def _word(window: Ints, place: int) -> int:
    """The context's tokens, oldest first, then filler up to a whole block."""
    return int(window[len(window) - 1 - place]) if place < len(window) else MASK - place % 4


@kernel
def uniforms(low: int, high: int, windows: Ints, tokens: Ints) -> Floats:
    """The key's two halves, and windows [rows, width] with the latest token first -> [rows]."""
    values = np.empty(len(tokens))
    for row, token in enumerate(tokens):
        window = windows[row]
        a, b, c, d = CONTEXT_TAG, len(window), 0, 0
        for first in range(0, len(window), 4):
            a, b = a ^ _word(window, first), b ^ _word(window, first + 1)
            c, d = c ^ _word(window, first + 2), d ^ _word(window, first + 3)
            a, b, c, d = _philox((a, b, c, d), low ^ first, high)
        # Four neighbouring ids share one block.
        word = _philox((token >> 2, a, b, c), low ^ d, high ^ TOKEN_TAG)[token & 3]
        values[row] = np.float32(((word >> 8) + 1) / (2**24 + 1))
    return values
