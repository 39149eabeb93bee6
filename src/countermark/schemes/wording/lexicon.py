"""The table of words and phrases that may replace one another, and where a text has them.

Each synonym set has a headword, its substitutes, and a frame: conditions on the tokens around it. A
target is a place in a text where a member of a set stands and the frame holds.

tools/build_lexicon.py compiles the table from tools/lexicon/swaps.txt. Both call the headword "hub"
and the substitutes "partners". Marked text depends on the table and on the rules here.
"""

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

# How many tokens a condition looks at, at most, so that an endless sentence takes linear time.
REACH = 64
# What stands before a sentence's first token, and after its last.
OPENING, CLOSING = ["^", "^"], ["$", "$"]
_CONJUNCTIONS = ("and", "but", "or", "yet")

# Each condition is a place as tools/lexicon/swaps.txt names it, whether a listed token must or must
# not be there, and the list.
Frame = tuple[tuple[str, bool, frozenset[str]], ...]


def _invariant_tokens(tokens: list[str]) -> Iterable[str]:
    """The tokens but the last, less commas and semicolons that marking may change."""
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
    """The patterns that match a token: itself, "#" for a number, "*" for a word, or "*ing"."""
    endings = (f"*{token[-n:]}" for n in (1, 2, 3))
    return frozenset({token, "#" * token.isdigit(), "*" * token[0].isalnum(), *endings})


def _frame_holds(frame: Frame, before: list[str], after: list[str]) -> bool:
    """Whether the tokens before and after a target meet every condition of the frame."""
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
# Beside these a word is emphasised, or is part of a compound or of a pair such as "and/or".
_BINDING = frozenset("*_/-")


class Substitute(NamedTuple):
    """A word or phrase that may replace the headword of its synonym set."""

    # Empty if the headword may be left out.
    word: str
    # How much the substitution depends on the sense. At 0 the frame makes it safe. From 1 to 3 a
    # masked model must accept it, by ever stricter limits.
    doubt: int
    # How many senses it has in WordNet, or 0 if it shares none with the headword. WordNet lacks
    # prepositions, conjunctions and most phrases, which count 1.
    senses: int
    # Whether its word vector is among the nearest to the headword's, or the reverse.
    near: bool


class Target(NamedTuple):
    """Tokens `at` to `until` of a sentence, which spell `word`: a headword or a substitute."""

    sentence: Sentence
    at: int
    until: int
    word: str
    headword: str
    # The least doubtful first.
    substitutes: tuple[Substitute, ...]
    # Whether it is a joint: punctuation or an optional word, which may be absent altogether.
    is_joint: bool

    @property
    def span(self) -> tuple[int, int]:
        """Its characters in `Prose.text`. A joint may be empty, so its span has the spaces too."""
        starts, tokens = self.sentence.starts, self.sentence.tokens
        if self.is_joint:
            return starts[self.at - 1] + len(tokens[self.at - 1]), starts[self.until]
        return starts[self.at], starts[self.until - 1] + len(tokens[self.until - 1])

    @property
    def follows_article(self) -> bool:
        return self.at > 0 and self.sentence.tokens[self.at - 1].lower() in ARTICLES

    @property
    def is_ordinary(self) -> bool:
        """Whether the words are in ordinary use: not in a name, and not mentioned as words."""
        tokens = self.sentence.tokens
        words = " ".join(tokens[self.at : self.until])
        second_before, before = ["", "", *tokens[max(self.at - 2, 0) : self.at]][-2:]
        after = "".join(tokens[self.until : self.until + 1])
        if before in _MENTIONING or before in _BINDING or after in _BINDING:
            return False
        is_common = after in ("I", after.lower())
        if self.is_joint:
            return self.at > 0 and is_common and words == words.lower() and len(set(self.span)) > 1
        # The "A" of "Plan A" is no article, and an article before a bracket could not be made to
        # agree.
        if (before == "A" and self.at > 1) or (second_before in ARTICLES and not before.isalnum()):
            return False
        return words.islower() or (self.at == 0 and words == words.capitalize() and is_common)

    def nearest(self, is_wanted: Callable[[str], bool]) -> str:
        """The last wanted token before it in its sentence, else the first after it, else ""."""
        tokens = self.sentence.tokens
        before = reversed(tokens[max(self.at - REACH, 0) : self.at])
        around = map(str.lower, chain(before, tokens[self.until : self.until + REACH]))
        return next(filter(is_wanted, around), "")

    def change(self, word: str) -> Change:
        """The change that puts `word` here, keeping a capital and making "a" or "an" agree."""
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
    """A headword and its substitutes, which may replace one another where `frame` holds."""

    headword: str
    substitutes: tuple[Substitute, ...]
    frame: Frame


# From a member's first token to its synonym set and all its tokens, in the table's order.
Index = dict[str, list[tuple[SynonymSet, list[str]]]]


@cache
def table() -> dict[str, Any]:
    """The shipped table, as tools/build_lexicon.py wrote it."""
    packed = files(__package__).joinpath("data/lexicon-1.json.gz").read_bytes()
    return dict(json.loads(gzip.decompress(packed)))


@dataclass(frozen=True, eq=False)
class Lexicon:
    """The part of the table that one scheme uses, indexed for search."""

    joints: Index
    phrases: Index
    # Every token that a substitution can add or take away.
    words: set[str]

    def targets(self, prose: Prose) -> Iterator[Target]:
        """The targets of a text, in order. None overlaps another, or lies outside plain prose."""
        for sentence in prose.sentences():
            padded = [*OPENING, *map(str.lower, sentence.tokens), *CLOSING]
            # Of two adjacent joints or phrases the second is skipped: each is in the other's frame.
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
        """Whether a token is a word or number that no substitution adds or takes away."""
        return token[0].isalnum() and token not in self.words


def _is_free(prose: Prose, target: Target) -> bool:
    start, end = target.span
    # A joint may hold no word, so the one after it says whether this is prose.
    return prose.is_free(start, end + target.is_joint)


def _match(index: Index, before: list[str], ahead: list[str]) -> tuple[SynonymSet, int] | None:
    """The first synonym set with a member at the start of `ahead`, and that member's length."""
    rests = ahead, ahead[1:]
    for synonyms, tokens in index[ahead[0]]:
        if (length := len(tokens)) < len(rests):
            if _frame_holds(synonyms.frame, before, rests[length]):
                return synonyms, length
        elif ahead[:length] == tokens and _frame_holds(synonyms.frame, before, ahead[length:]):
            return synonyms, length
    return None


def _target(
    index: Index, is_joint: bool, sentence: Sentence, at: int, padded: list[str]
) -> Target | None:
    """The target at token `at`, with only those words that the reader would find there again."""
    here = at + len(OPENING)
    before, ahead = padded[max(here - REACH, 0) : here], padded[here : here + REACH]
    if not (match := _match(index, before, ahead)):
        return None
    synonyms, length = match
    word, after = " ".join(ahead[:length]), ahead[length:]

    def is_found_again(other: str) -> bool:
        tokens = other.split()
        return other == word or _match(index, before, tokens + after) == (synonyms, len(tokens))

    substitutes = tuple(it for it in synonyms.substitutes if is_found_again(it.word))
    if substitutes and is_found_again(synonyms.headword):
        return Target(sentence, at, at + length, word, synonyms.headword, substitutes, is_joint)
    return None


def load_lexicon(uses: Callable[[Substitute], bool]) -> Lexicon:
    """Index the table, keeping only the substitutes for which `uses` is true."""
    joints: Index = defaultdict(list)
    phrases: Index = defaultdict(list)
    words = set(ARTICLES)
    lists = [frozenset(tokens) for tokens in table()["lists"]]
    for row in table()["groups"]:
        substitutes = tuple(filter(uses, (Substitute(**it) for it in row["partners"])))
        frame = tuple((place, must, lists[it]) for place, must, it in row["frame"])
        synonyms = SynonymSet(row["hub"], substitutes, frame)
        members = [synonyms.headword, *(it.word for it in substitutes)] if substitutes else []
        index = joints if "" in members or synonyms.headword == "," else phrases
        for tokens in sorted(map(str.split, members), key=len, reverse=True):
            # An empty member is indexed by the tokens that its frame requires after it.
            starts = tokens[:1] or next(it for *asks, it in frame if asks == [">", True])
            for start in starts:
                index[start].append((synonyms, tokens))
            words.update(tokens)
    return Lexicon(joints, phrases, words)


@cache
def whole_lexicon() -> Lexicon:
    """The lexicon with every substitute."""
    return load_lexicon(lambda substitute: True)
