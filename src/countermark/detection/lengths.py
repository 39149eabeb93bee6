"""The classes of length by which the share of detectable texts is reported."""

from bisect import bisect_right
from itertools import pairwise

# In characters, which mean the same for every scheme and tokenizer.
_EDGES = (0, 250, 500, 1000, 2000, 4000)
LENGTHS = (*(f"{low}-{high - 1}" for low, high in pairwise(_EDGES)), f"{_EDGES[-1]}+")


def length_class(characters: int) -> str:
    return LENGTHS[bisect_right(_EDGES, characters) - 1]
