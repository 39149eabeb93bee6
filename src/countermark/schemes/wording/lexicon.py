"""The conditions that a line of the table puts on the tokens around a swap."""

import gzip
import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cache, lru_cache
from importlib.resources import files
from itertools import chain, pairwise
from typing import Any, NamedTuple

from countermark.text.caches import holds_text
from countermark.text.frozen.english import Change, Prose, Sentence

# How far a condition on the whole sentence looks, so that an endless one takes linear time.
REACH = 64
# What stands before a sentence's first token, and after its last.
OPENING, CLOSING = ["^", "^"], ["$", "$"]
_CONJUNCTIONS = ("and", "but", "or", "yet")

# A place, as tools/lexicon/swaps.txt names it, and what it must or must not hold.
Frame = tuple[tuple[str, bool, frozenset[str]], ...]


def _invariant_tokens(tokens: list[str]) -> Iterable[str]:
    """All but the last, and but the pauses before conjunctions, which marking may change."""
    return (it for it, then in pairwise(tokens) if it not in ",;" or then not in _CONJUNCTIONS)


_NEIGHBOURS = {"<<": -2, "<": -1, ">": 0, ">>": 1}
_RANGES: dict[str, Callable[[list[str], list[str]], Iterable[str]]] = {
    "<<<": lambda before, _: _invariant_tokens(before[-8:]),
    "<@": lambda before, _: _invariant_tokens(before),
    "^": lambda before, _: before[2:3] if before[:2] == OPENING else (),
    ">>>": lambda _, after: after[:6],
    ">@": lambda _, after: _invariant_tokens(after[1:]),
    "@": lambda before, after: before + after,
}


@holds_text
@lru_cache(maxsize=1 << 14)
def _shapes(token: str) -> frozenset[str]:
    """The names by which a condition can list this token."""
    endings = (f"*{token[-n:]}" for n in (1, 2, 3))
    return frozenset({token, "#" * token.isdigit(), "*" * token[0].isalnum(), *endings})


def _frame_holds(frame: Frame, before: list[str], after: list[str]) -> bool:
    for place, must, listed in frame:
        if (step := _NEIGHBOURS.get(place)) is None:
            is_absent = all(map(listed.isdisjoint, map(_shapes, _RANGES[place](before, after))))
        else:
            is_absent = listed.isdisjoint(_shapes((before if step < 0 else after)[step]))
        if is_absent == must:
            return False
    return True


# Targets: the places in a text where the table offers other words.

ARTICLES = ("a", "an")
_VOWEL_SOUND = re.compile(r"[aio]|e(?!u)|u(?!s[aeiu]|ni(?!n|m)|ti)|hon|hour")
# After these a word is mentioned, and not used.
_MENTIONING = frozenset({"called", "named", "termed", "word", "term", "keyword", "verb", "noun"})
# Beside these it is stressed, part of a compound that a line break cut, or half of a pair.
_BINDING = frozenset("*_/-")


class Substitute(NamedTuple):
    # Empty if the headword may be left out.
    word: str
    # 0: the neighbouring tokens make the swap safe. 1 to 3: only a masked model can tell.
    doubt: int
    # How many senses it has in WordNet, or 0 if it shares none with the headword. WordNet lacks
    # prepositions, conjunctions and most phrases, which count 1.
    senses: int
    # Whether its word vector is among the nearest to the headword's, or the reverse.
    near: bool


class Target(NamedTuple):
    """Tokens `at` to `until` of a sentence are `word`, which is the headword or one of its substitutes."""

    sentence: Sentence
    at: int
    until: int
    word: str
    headword: str
    # The least doubtful first.
    substitutes: tuple[Substitute, ...]
    # Whether it is a pause or an optional word, which neither neighbour's wording depends on.
    is_joint: bool

    @property
    def span(self) -> tuple[int, int]:
        """A joint's takes in the spaces on both sides, since it may hold no token."""
        starts, tokens = self.sentence.starts, self.sentence.tokens
        if self.is_joint:
            return starts[self.at - 1] + len(tokens[self.at - 1]), starts[self.until]
        return starts[self.at], starts[self.until - 1] + len(tokens[self.until - 1])

    @property
    def follows_article(self) -> bool:
        return self.at > 0 and self.sentence.tokens[self.at - 1].lower() in ARTICLES

    @property
    def is_ordinary(self) -> bool:
        """Whether the words are neither a name, nor part of one, nor spoken of as words."""
        tokens = self.sentence.tokens
        words = " ".join(tokens[self.at : self.until])
        second_before, before = ["", "", *tokens[max(self.at - 2, 0) : self.at]][-2:]
        after = "".join(tokens[self.until : self.until + 1])
        if before in _MENTIONING or before in _BINDING or after in _BINDING:
            return False
        is_common = after in ("I", after.lower())
        if self.is_joint:
            return self.at > 0 and is_common and words == words.lower() and len(set(self.span)) > 1
        # "Plan A" has no article, and one behind a bracket could not be mended.
        if (before == "A" and self.at > 1) or (second_before in ARTICLES and not before.isalnum()):
            return False
        return words.islower() or (self.at == 0 and words == words.capitalize() and is_common)

    def nearest(self, is_wanted: Callable[[str], bool]) -> str:
        """The last such token of the sentence before it, or else the first one after it."""
        tokens = self.sentence.tokens
        before = reversed(tokens[max(self.at - REACH, 0) : self.at])
        around = map(str.lower, chain(before, tokens[self.until : self.until + REACH]))
        return next(filter(is_wanted, around), "")

    def change(self, word: str) -> Change:
        """Put `word` here, with this word's capital and with the right article."""
        if self.is_joint:
            return Change(*self.span, f"{' ' * word[:1].isalpha()}{word} ")
        first = self.at - self.follows_article
        if self.follows_article:
            word = f"{ARTICLES[bool(_VOWEL_SOUND.match(word))]} {word}"
        if self.sentence.tokens[first][0].isupper():
            word = word.capitalize()
        return Change(self.sentence.starts[first], self.span[1], word.replace(" ,", ","))


# The table, and the search for its words in a text.


class SynonymSet(NamedTuple):
    headword: str
    substitutes: tuple[Substitute, ...]
    frame: Frame


# By the token at which a member starts: its group and its tokens, in the table's order.
Index = dict[str, list[tuple[SynonymSet, list[str]]]]


@cache
def table() -> dict[str, Any]:
    packed = files(__package__).joinpath("data/lexicon-1.json.gz").read_bytes()
    return dict(json.loads(gzip.decompress(packed)))


@dataclass(frozen=True, eq=False)
class Lexicon:
    """The part of the table that one scheme uses."""

    joints: Index
    phrases: Index
    # Every token that a substitution can add or take away.
    words: set[str]

    def targets(self, prose: Prose) -> Iterator[Target]:
        for sentence in prose.sentences():
            padded = [*OPENING, *map(str.lower, sentence.tokens), *CLOSING]
            # Two of a kind side by side would each change the other's evidence.
            covered, last_ends = 0, {True: -1, False: -1}
            for at, token in enumerate(padded[2:-2]):
                for is_joint, index in ((True, self.joints), (False, self.phrases)):
                    if token not in index or at < covered or at == last_ends[is_joint]:
                        continue
                    target = _target(index, is_joint, sentence, at, padded)
                    if target and target.is_ordinary and _is_free(prose, target):
                        covered = last_ends[is_joint] = target.until
                        yield target

    def is_invariant(self, token: str) -> bool:
        """Whether it is a word or number that no swap adds or takes away."""
        return token[0].isalnum() and token not in self.words


def _is_free(prose: Prose, target: Target) -> bool:
    start, end = target.span
    # A joint may hold no word, so the one after it says whether this is prose.
    return prose.is_free(start, end + target.is_joint)


def _match(index: Index, before: list[str], ahead: list[str]) -> tuple[SynonymSet, int] | None:
    """The first group with a member at the start of `ahead`, and that member's length."""
    rests = ahead, ahead[1:]
    for group, tokens in index[ahead[0]]:
        if (length := len(tokens)) < len(rests):
            if _frame_holds(group.frame, before, rests[length]):
                return group, length
        elif ahead[:length] == tokens and _frame_holds(group.frame, before, ahead[length:]):
            return group, length
    return None


def _target(
    index: Index, is_joint: bool, sentence: Sentence, at: int, padded: list[str]
) -> Target | None:
    here = at + len(OPENING)
    before, ahead = padded[max(here - REACH, 0) : here], padded[here : here + REACH]
    if not (match := _match(index, before, ahead)):
        return None
    group, length = match
    word, after = " ".join(ahead[:length]), ahead[length:]

    def is_found_again(other: str) -> bool:
        tokens = other.split()
        return other == word or _match(index, before, tokens + after) == (group, len(tokens))

    substitutes = tuple(it for it in group.substitutes if is_found_again(it.word))
    if substitutes and is_found_again(group.headword):
        return Target(sentence, at, at + length, word, group.headword, substitutes, is_joint)
    return None


def load_lexicon(uses: Callable[[Substitute], bool]) -> Lexicon:
    joints: Index = defaultdict(list)
    phrases: Index = defaultdict(list)
    words = set(ARTICLES)
    lists = [frozenset(tokens) for tokens in table()["lists"]]
    for row in table()["groups"]:
        substitutes = tuple(filter(uses, (Substitute(**it) for it in row["partners"])))
        frame = tuple((place, must, lists[it]) for place, must, it in row["frame"])
        group = SynonymSet(row["hub"], substitutes, frame)
        members = [group.headword, *(it.word for it in substitutes)] if substitutes else []
        index = joints if "" in members or group.headword == "," else phrases
        for tokens in sorted(map(str.split, members), key=len, reverse=True):
            # Where nothing stands, the token that has to follow shows the place.
            starts = tokens[:1] or next(it for *asks, it in frame if asks == [">", True])
            for start in starts:
                index[start].append((group, tokens))
            words.update(tokens)
    return Lexicon(joints, phrases, words)


@cache
def whole_lexicon() -> Lexicon:
    return load_lexicon(lambda substitute: True)
