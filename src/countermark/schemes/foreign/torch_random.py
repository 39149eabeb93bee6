"""What `torch.randperm` gives on a CPU: a Fisher-Yates shuffle drawn from a Mersenne Twister.

Step i swaps place i with a later one, its partner, and so settles place i for good.
"""

import numpy as np

from countermark.kernels.arrays import Flags, Ints, Tickets
from countermark.kernels.jit import inlined, kernel

# MT19937's words of state, and how far ahead it looks.
STATE, AHEAD = 624, 397


@inlined
def _twisted(this: np.uint32, following: np.uint32, ahead: np.uint32) -> np.uint32:
    word = (this & np.uint32(0x80000000)) | (following & np.uint32(0x7FFFFFFF))
    return np.uint32(ahead ^ (word >> np.uint32(1)) ^ (word & np.uint32(1)) * np.uint32(0x9908B0DF))


@inlined
def _tempered(word: np.uint32) -> np.uint32:
    word = np.uint32(word ^ (word >> np.uint32(11)))
    word = np.uint32(word ^ ((word << np.uint32(7)) & np.uint32(0x9D2C5680)))
    word = np.uint32(word ^ ((word << np.uint32(15)) & np.uint32(0xEFC60000)))
    return np.uint32(word ^ (word >> np.uint32(18)))


@kernel
def _twist(this: Tickets, following: Tickets, ahead: Tickets, out: Tickets) -> None:
    for index in range(len(out)):
        out[index] = _twisted(this[index], following[index], ahead[index])


@kernel
def _partners(seed: int, size: int, steps: int) -> Tickets:
    """The partners of the first `steps` places. The states lie end to end in one array."""
    words = np.empty(STATE + steps, np.uint32)
    word = seed
    for index in range(STATE):
        words[index] = word
        word = (1812433253 * (word ^ (word >> 30)) + index + 1) & 0xFFFFFFFF
    # No word of so short a run depends on another of the run, so it can be vectorised.
    for start in range(0, steps, STATE - AHEAD - 3):
        end = min(start + STATE - AHEAD - 3, steps)
        _twist(
            words[start:end],
            words[start + 1 : end + 1],
            words[start + AHEAD : end + AHEAD],
            words[start + STATE : end + STATE],
        )
    partners = words[STATE:]
    for place in range(steps):
        # Exact at these sizes, and unlike an integer remainder it can be vectorised.
        draw, left = np.float64(_tempered(partners[place])), np.float64(np.int32(size - place))
        partners[place] = np.int32(draw - np.floor(draw / left) * left) + np.int32(place)
    return partners


@kernel
def permutation(seed: int, size: int) -> Ints:
    """`seed` is the low 32 bits of torch's, which are all that it uses."""
    values = np.arange(size)
    for place, partner in enumerate(_partners(seed, size, size - 1)):
        values[place], values[partner] = values[partner], values[place]
    return values


@kernel
def _is_taken(partners: Tickets, place: np.uint32) -> bool:
    taken = False
    for index in range(len(partners)):
        taken |= partners[index] == place
    return taken


@kernel
def in_opening(seeds: Ints, tokens: Ints, size: int, opening: int) -> Flags:
    """Whether each token is among the first `opening` of its seed's permutation.

    Only that token is followed through the swaps, and equal seeds share their draws.
    """
    found = np.zeros(len(tokens), np.bool_)
    seed, partners = -1, np.empty(0, np.uint32)
    for row in np.argsort(seeds):
        if seeds[row] != seed:
            seed = seeds[row]
            partners = _partners(seed, size, opening)
        step, place = 0, tokens[row]
        while True:
            found[row] = _is_taken(partners[step : place + 1], np.uint32(place))
            if found[row] or place >= opening:
                break
            step, place = place + 1, np.int64(partners[place])
    return found
