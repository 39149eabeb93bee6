"""The table of words and phrases that may stand for one another, and where a text has one.

tools/build_lexicon.py makes the table. Marked text depends on it and on the rules here.
"""

import gzip
import json
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import cache
from importlib.resources import files
from typing import Any, NamedTuple

from countermark.schemes.wording.frames import CLOSING, OPENING, REACH, Frame, fits
from countermark.schemes.wording.slots import ARTICLES, Partner, Slot
from countermark.text.frozen.english import Prose, Sentence


class Group(NamedTuple):
    hub: str
    partners: tuple[Partner, ...]
    frame: Frame


# By the token at which a member starts: its group and its tokens, in the table's order.
Index = dict[str, list[tuple[Group, list[str]]]]


@cache
def table() -> dict[str, Any]:
    packed = files(__package__).joinpath("data/lexicon-1.json.gz").read_bytes()
    return dict(json.loads(gzip.decompress(packed)))


class Lexicon:
    """The part of the table that one scheme uses."""

    def __init__(self, uses: Callable[[Partner], bool]) -> None:
        self._joints: Index = defaultdict(list)
        self._phrases: Index = defaultdict(list)
        # Whatever a swap can add or take away.
        self.words = set(ARTICLES)
        lists = [frozenset(tokens) for tokens in table()["lists"]]
        for row in table()["groups"]:
            partners = tuple(filter(uses, (Partner(**it) for it in row["partners"])))
            frame = tuple((place, must, lists[it]) for place, must, it in row["frame"])
            group = Group(row["hub"], partners, frame)
            members = [group.hub, *(it.word for it in partners)] if partners else []
            index = self._joints if "" in members or group.hub == "," else self._phrases
            for tokens in sorted(map(str.split, members), key=len, reverse=True):
                # Where nothing stands, the token that has to follow shows the place.
                starts = tokens[:1] or next(it for *asks, it in frame if asks == [">", True])
                for start in starts:
                    index[start].append((group, tokens))
                self.words.update(tokens)

    def slots(self, prose: Prose) -> Iterator[Slot]:
        for sentence in prose.sentences():
            padded = [*OPENING, *map(str.lower, sentence.tokens), *CLOSING]
            # Two of a kind side by side would each change the other's evidence.
            covered, last_ends = 0, {True: -1, False: -1}
            for at, token in enumerate(padded[2:-2]):
                for is_joint, index in ((True, self._joints), (False, self._phrases)):
                    if token not in index or at < covered or at == last_ends[is_joint]:
                        continue
                    slot = _slot(index, is_joint, sentence, at, padded)
                    if slot and slot.is_ordinary and _is_free(prose, slot):
                        covered = last_ends[is_joint] = slot.until
                        yield slot

    def is_settled(self, token: str) -> bool:
        """Whether it is a word or number that no swap adds or takes away."""
        return token[0].isalnum() and token not in self.words


def _is_free(prose: Prose, slot: Slot) -> bool:
    start, end = slot.span
    # A joint may hold no word, so the one after it says whether this is prose.
    return prose.is_free(start, end + slot.is_joint)


def _match(index: Index, before: list[str], ahead: list[str]) -> tuple[Group, int] | None:
    """The first group with a member at the start of `ahead`, and that member's length."""
    rests = ahead, ahead[1:]
    for group, tokens in index[ahead[0]]:
        if (length := len(tokens)) < len(rests):
            if fits(group.frame, before, rests[length]):
                return group, length
        elif ahead[:length] == tokens and fits(group.frame, before, ahead[length:]):
            return group, length
    return None


def _slot(
    index: Index, is_joint: bool, sentence: Sentence, at: int, padded: list[str]
) -> Slot | None:
    here = at + len(OPENING)
    before, ahead = padded[max(here - REACH, 0) : here], padded[here : here + REACH]
    if not (match := _match(index, before, ahead)):
        return None
    group, length = match
    word, after = " ".join(ahead[:length]), ahead[length:]

    def is_found_again(other: str) -> bool:
        tokens = other.split()
        return other == word or _match(index, before, tokens + after) == (group, len(tokens))

    partners = tuple(it for it in group.partners if is_found_again(it.word))
    if partners and is_found_again(group.hub):
        return Slot(sentence, at, at + length, word, group.hub, partners, is_joint)
    return None


@cache
def whole_lexicon() -> Lexicon:
    return Lexicon(lambda partner: True)
