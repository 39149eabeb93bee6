"""Which word of an old sentence each word of its new wording comes from."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from itertools import accumulate, pairwise

from countermark.text.frozen.homoglyphs import HOMOGLYPHS
from countermark.text.frozen.sentences import sentence_spans

_WORD = re.compile(r"(\w+(?:['\u2019]\w+)*|\S)")
_PLAIN = str.maketrans({twin: plain for plain, twin in HOMOGLYPHS.items()})


class Words:
    """A line cut into words and signs. `parts` holds a gap, a word, and so on to a last gap."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.parts = _WORD.split(text)
        # Equal for a word and for its capitalised or character-marked form.
        self.keys = " ".join(self.parts[1::2]).translate(_PLAIN).lower().split()

    def sentence_bounds(self) -> list[int]:
        ends = list(accumulate(map(len, self.parts)))[1::2]
        numbers = {end: number for number, end in enumerate(ends, 1)}
        return [0, *(numbers[end] for _, end in sentence_spans(self.text))]


def sentence_pairs(old: Words, new: Words) -> Iterator[tuple[range, range]]:
    """The words of each old sentence and of its new form. If in doubt, the line is one sentence."""
    bounds = [0, len(old.keys)], [0, len(new.keys)]
    if old.keys != new.keys:
        sentences = old.sentence_bounds(), new.sentence_bounds()
        bounds = sentences if len(sentences[0]) == len(sentences[1]) else bounds
    for before, after in zip(*map(pairwise, bounds), strict=True):
        yield range(*before), range(*after)


def origins(old: Sequence[str], new: Sequence[str]) -> list[int | None]:
    """For each new word, the old one that it is or stands in for. None if it was added."""
    if old == new:
        return list(range(len(old)))
    found: list[int | None] = [None] * len(new)
    matcher = SequenceMatcher(None, old, new, autojunk=False)
    for start, at, length in matcher.get_matching_blocks():
        found[at : at + length] = range(start, start + length)
    _find_moved(old, new, found)
    taken = set(found)
    for kind, old_start, old_end, start, end in matcher.get_opcodes():
        if kind == "replace":
            gone = [at for at in range(old_start, old_end) if at not in taken and _is_word(old[at])]
            come = [at for at in range(start, end) if found[at] is None and _is_word(new[at])]
            for number, at in enumerate(come if gone else ()):
                found[at] = gone[min(number, len(gone) - 1)]
    return found


def _is_word(key: str) -> bool:
    return key[0].isalnum()


def _find_moved(old: Sequence[str], new: Sequence[str], found: list[int | None]) -> None:
    """Longest phrases first, so that a moved "the" goes with its noun."""
    free = set(range(len(old))) - set(found)
    places = defaultdict(list)
    for start in sorted(free):
        places[old[start]].append(start)

    def length(start: int, at: int) -> int:
        count = 0
        while start + count in free and at + count < len(new):
            if found[at + count] is not None or old[start + count] != new[at + count]:
                break
            count += 1
        return count

    pairs = [
        (start, at) for at, key in enumerate(new) if found[at] is None for start in places[key]
    ]
    for start, at in sorted(pairs, key=lambda pair: -length(*pair)):
        count = length(start, at)
        # A comma that comes and one that goes are not the same comma.
        if count > 1 or (count and _is_word(new[at])):
            found[at : at + count] = range(start, start + count)
            free -= set(range(start, start + count))
