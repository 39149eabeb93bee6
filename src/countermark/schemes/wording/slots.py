"""A place in a sentence where the table offers other words."""

import re
from collections.abc import Callable
from itertools import chain
from typing import NamedTuple

from countermark.schemes.wording.frames import REACH
from countermark.text.frozen.english import Change, Sentence

ARTICLES = ("a", "an")
_VOWEL_SOUND = re.compile(r"[aio]|e(?!u)|u(?!s[aeiu]|ni(?!n|m)|ti)|hon|hour")
# After these a word is mentioned, and not used.
_MENTIONING = frozenset({"called", "named", "termed", "word", "term", "keyword", "verb", "noun"})
# Beside these it is stressed, part of a compound that a line break cut, or half of a pair.
_BINDING = frozenset("*_/-")


class Partner(NamedTuple):
    # Empty if the hub may be left out.
    word: str
    # 0: the neighbouring tokens make the swap safe. 1 to 3: only a masked model can tell.
    doubt: int
    # How many senses it has in WordNet, or 0 if it shares none with the hub. WordNet lacks
    # prepositions, conjunctions and most phrases, which count 1.
    senses: int
    # Whether its word vector is among the nearest to the hub's, or the reverse.
    near: bool


class Slot(NamedTuple):
    """Tokens `at` to `until` of a sentence are `word`, which is the hub or one of its partners."""

    sentence: Sentence
    at: int
    until: int
    word: str
    hub: str
    # The least doubtful first.
    partners: tuple[Partner, ...]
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
