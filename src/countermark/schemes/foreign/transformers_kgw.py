"""Detects the green-list watermark that transformers writes under `WatermarkingConfig`.

A green list is a prefix of `torch.randperm`. On a CPU that is a Fisher-Yates shuffle driven by the
Mersenne Twister, which is reproduced here so that detection needs no torch. Step i of the shuffle
swaps place i with a later place, its partner, and so fixes place i for good.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from countermark.errors import ModelError
from countermark.kernels.arrays import Flags, Ints
from countermark.kernels.jit import inlined, kernel
from countermark.kernels.prf import contexts_at
from countermark.schemes.foreign.base import (
    Device,
    ForeignScheme,
    WholeTest,
    Width,
    first_occurrences,
)
from countermark.stats.nulls import coin

# MT19937's words of state, and how far ahead it looks.
STATE, AHEAD = 624, 397

Uint32s = NDArray[np.uint32]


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
def _twist(this: Uint32s, following: Uint32s, ahead: Uint32s, out: Uint32s) -> None:
    for index in range(len(out)):
        out[index] = _twisted(this[index], following[index], ahead[index])


@kernel
def _partners(seed: int, size: int, steps: int) -> Uint32s:
    """[steps]: the partners of the first places, in a shuffle of `size` items."""
    words = np.empty(STATE + steps, np.uint32)
    word = seed
    for index in range(STATE):
        words[index] = word
        word = (1812433253 * (word ^ (word >> 30)) + index + 1) & 0xFFFFFFFF
    # Successive states lie end to end. Within so short a slice no word depends on another, so the
    # loop can be vectorised.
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
    """`torch.randperm(size)`. `seed` is the low 32 bits of torch's, which are all that it uses."""
    values = np.arange(size)
    for place, partner in enumerate(_partners(seed, size, size - 1)):
        values[place], values[partner] = values[partner], values[place]
    return values


@kernel
def _is_taken(partners: Uint32s, place: np.uint32) -> bool:
    taken = False
    for index in range(len(partners)):
        taken |= partners[index] == place
    return taken


@kernel
def in_prefix(seeds: Ints, tokens: Ints, size: int, prefix: int) -> Flags:
    """[tokens]: whether each is among the first `prefix` items of its seed's permutation.

    Only that token is followed through the swaps, and equal seeds share their random numbers.
    """
    found = np.zeros(len(tokens), np.bool_)
    seed, partners = -1, np.empty(0, np.uint32)
    for row in np.argsort(seeds):
        if seeds[row] != seed:
            seed = seeds[row]
            partners = _partners(seed, size, prefix)
        step, place = 0, tokens[row]
        while True:
            found[row] = _is_taken(partners[step : place + 1], np.uint32(place))
            if found[row] or place >= prefix:
                break
            step, place = place + 1, np.int64(partners[place])
    return found


# The scheme.

TABLE_SIZE = 1_000_003
LOW_WORD = 2**32 - 1
MAX_VOCABULARY = 2**22


@lru_cache(maxsize=8)
def _table(seed: int) -> Ints:
    return permutation(seed, TABLE_SIZE) + 1


class TransformersKgw(ForeignScheme):
    """transformers' green-list watermark (Kirchenbauer et al., 2023).

    `vocab_size` is the one in the model's config. `bias` changes nothing here, and is accepted so
    that a config can be copied whole.
    """

    name = "transformers-kgw"
    key_form = "transformers' hashing_key, as one decimal number"
    key_range = range(-(2**63), 2**64)
    published = (15485863,)

    greenlist_ratio: float = Field(default=0.25, ge=0.001, le=0.999)
    bias: float = 2.0
    seeding_scheme: Literal["lefthash", "selfhash"] = "lefthash"
    context_width: Width = 1
    vocab_size: int | None = Field(default=None, ge=2, le=MAX_VOCABULARY)
    device: Device = "cpu"

    def for_model(self, config: Callable[[], Mapping[str, Any]]) -> Self:
        if self.vocab_size:
            return self
        whole = config()
        size = (whole.get("text_config") or whole).get("vocab_size")
        if not isinstance(size, int) or not 2 <= size <= MAX_VOCABULARY:
            raise ModelError("the model's config gives no vocab_size: use --set vocab_size=N")
        return self.model_copy(update={"vocab_size": size})

    @property
    def _green_count(self) -> int:
        assert self.vocab_size
        return int(self.vocab_size * self.greenlist_ratio)

    def _seeds(self, keys: Sequence[bytes], tokens: Ints, positions: Ints) -> Ints:
        """[positions]: the low 32 bits of each seed, which transformers takes modulo 2**64 - 1."""
        [key] = self.numbers(keys)
        if self.seeding_scheme == "lefthash":
            before, places = np.unique(tokens[positions - 1], return_inverse=True)
            seeds = [key * token % (2**64 - 1) & LOW_WORD for token in before.tolist()]
            return np.array(seeds, np.int64)[places]
        # The context includes the token itself, and the products wrap around as int64.
        contexts = contexts_at(tokens, positions + 1, self.context_width)
        hashed = _table(key & LOW_WORD)[contexts % TABLE_SIZE]
        least = (hashed * hashed[:, :1] * np.uint64(key % 2**64).view(np.int64)).min(axis=1)
        return np.asarray((least - (least < 0)) & LOW_WORD)

    def _green(self, seeds: Ints, tokens: Ints) -> Flags:
        assert self.vocab_size
        return in_prefix(seeds, tokens, self.vocab_size, self._green_count)

    def _positions(self, tokens: Ints) -> Ints:
        return np.arange(self.context_width - (self.seeding_scheme == "selfhash"), len(tokens))

    def test_whole(self, keys: Sequence[bytes], tokens: Ints) -> WholeTest:
        """A binomial test of the green tokens. Each pair of seed and token counts once."""
        positions = self._positions(tokens)
        seeds = self._seeds(keys, tokens, positions)
        # After token 0 the seed is 0 under every key, so that green list is evidence of none.
        kept = first_occurrences(seeds << 31 | tokens[positions])
        kept = kept[seeds[kept] != 0]
        green = self._green(seeds[kept], tokens[positions[kept]])
        null = coin(self.greenlist_ratio)
        return WholeTest.under(null, tokens, positions[kept], green.astype(np.float64))

    def original_scores(self, keys: Sequence[bytes], tokens: Sequence[int]) -> dict[str, Any]:
        """As `WatermarkDetector` counts by default, repeats included. Leave out a leading BOS."""
        ids, share = np.array(tokens, np.int64), self.greenlist_ratio
        positions = self._positions(ids)
        count = len(positions)
        green = int(self._green(self._seeds(keys, ids, positions), ids[positions]).sum())
        z = (green - share * count) / math.sqrt(max(count, 1) * share * (1 - share))
        return {"num_tokens_scored": count, "num_green_tokens": green, "z_score": z}
