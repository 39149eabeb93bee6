"""The conditions that a line of the table puts on the tokens around a swap."""

from collections.abc import Callable, Iterable
from functools import lru_cache
from itertools import pairwise

from countermark.text.caches import holds_text

# How far a condition on the whole sentence looks, so that an endless one takes linear time.
REACH = 64
# What stands before a sentence's first token, and after its last.
OPENING, CLOSING = ["^", "^"], ["$", "$"]
_CONJUNCTIONS = ("and", "but", "or", "yet")

# A place, as tools/lexicon/swaps.txt names it, and what it must or must not hold.
Frame = tuple[tuple[str, bool, frozenset[str]], ...]


def _settled(tokens: list[str]) -> Iterable[str]:
    """All but the last, and but the pauses before conjunctions, which marking may change."""
    return (it for it, then in pairwise(tokens) if it not in ",;" or then not in _CONJUNCTIONS)


_NEIGHBOURS = {"<<": -2, "<": -1, ">": 0, ">>": 1}
_RANGES: dict[str, Callable[[list[str], list[str]], Iterable[str]]] = {
    "<<<": lambda before, _: _settled(before[-8:]),
    "<@": lambda before, _: _settled(before),
    "^": lambda before, _: before[2:3] if before[:2] == OPENING else (),
    ">>>": lambda _, after: after[:6],
    ">@": lambda _, after: _settled(after[1:]),
    "@": lambda before, after: before + after,
}


@holds_text
@lru_cache(maxsize=1 << 14)
def _shapes(token: str) -> frozenset[str]:
    """The names by which a condition can list this token."""
    endings = (f"*{token[-n:]}" for n in (1, 2, 3))
    return frozenset({token, "#" * token.isdigit(), "*" * token[0].isalnum(), *endings})


def fits(frame: Frame, before: list[str], after: list[str]) -> bool:
    for place, must, listed in frame:
        if (step := _NEIGHBOURS.get(place)) is None:
            is_absent = all(map(listed.isdisjoint, map(_shapes, _RANGES[place](before, after))))
        else:
            is_absent = listed.isdisjoint(_shapes((before if step < 0 else after)[step]))
        if is_absent == must:
            return False
    return True
