"""The green list that transformers writes under `WatermarkingConfig`."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Any, Literal, Self

import numpy as np
from pydantic import Field

from countermark.errors import CountermarkError
from countermark.kernels.arrays import Flags, Ints
from countermark.kernels.prf import contexts_at
from countermark.schemes.foreign.base import Device, ForeignScheme, Tested, Width, first_of_each
from countermark.schemes.foreign.torch_random import in_opening, permutation
from countermark.stats.nulls import coin

TABLE_SIZE = 1_000_003
LOW_WORD = 2**32 - 1
MAX_VOCABULARY = 2**22


@lru_cache(maxsize=8)
def _table(seed: int) -> Ints:
    return permutation(seed, TABLE_SIZE) + 1


class TransformersKgw(ForeignScheme):
    """A list is the opening of a permutation of the `vocab_size` ids in the model's config.

    `bias` changes nothing here, and is accepted so that a config can be copied whole.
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
            raise CountermarkError("the model's config gives no vocab_size: use --set vocab_size=N")
        return self.model_copy(update={"vocab_size": size})

    @property
    def _listed(self) -> int:
        assert self.vocab_size
        return int(self.vocab_size * self.greenlist_ratio)

    def _seeds(self, keys: Sequence[bytes], tokens: Ints, positions: Ints) -> Ints:
        """The low words of the seeds, each of which transformers takes modulo 2**64 - 1."""
        [key] = self.numbers(keys)
        if self.seeding_scheme == "lefthash":
            before, places = np.unique(tokens[positions - 1], return_inverse=True)
            seeds = [key * token % (2**64 - 1) & LOW_WORD for token in before.tolist()]
            return np.array(seeds, np.int64)[places]
        # The window includes the token itself, and the products wrap around as int64.
        windows = contexts_at(tokens, positions + 1, self.context_width)
        hashed = _table(key & LOW_WORD)[windows % TABLE_SIZE]
        least = (hashed * hashed[:, :1] * np.uint64(key % 2**64).view(np.int64)).min(axis=1)
        return np.asarray((least - (least < 0)) & LOW_WORD)

    def _green(self, seeds: Ints, tokens: Ints) -> Flags:
        assert self.vocab_size
        return in_opening(seeds, tokens, self.vocab_size, self._listed)

    def _positions(self, tokens: Ints) -> Ints:
        return np.arange(self.context_width - (self.seeding_scheme == "selfhash"), len(tokens))

    def tested(self, keys: Sequence[bytes], tokens: Ints) -> Tested:
        """A token counts once under each seed, even where different n-grams lead to that seed."""
        positions = self._positions(tokens)
        seeds = self._seeds(keys, tokens, positions)
        # After token 0 the seed is 0 under every key, so that list speaks for none of them.
        kept = first_of_each(seeds << 31 | tokens[positions])
        kept = kept[seeds[kept] != 0]
        green = self._green(seeds[kept], tokens[positions[kept]])
        null = coin(self.greenlist_ratio)
        return Tested.under(null, tokens, positions[kept], green.astype(np.float64))

    def original_scores(self, keys: Sequence[bytes], tokens: Sequence[int]) -> dict[str, Any]:
        """As `WatermarkDetector` counts by default, repeats included. Leave out a leading BOS."""
        ids, share = np.array(tokens, np.int64), self.greenlist_ratio
        positions = self._positions(ids)
        count = len(positions)
        green = int(self._green(self._seeds(keys, ids, positions), ids[positions]).sum())
        z = (green - share * count) / math.sqrt(max(count, 1) * share * (1 - share))
        return {"num_tokens_scored": count, "num_green_tokens": green, "z_score": z}
