"""Which pieces of a collection a prompt may have been taken from.

A match only ever takes evidence away, so the rules are generous: case, punctuation and spacing are
ignored, and a piece matches by its original wording as well as by its draft.
"""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable
from functools import cache

from countermark.audit.collection import Collection
from countermark.text.normalize import views

# So many words in a row are a quotation beyond doubt.
QUOTED_WORDS = 6
# A word that so few pieces have is enough to single them out.
RARE_IN_PIECES = 3

# Chinese and Japanese have no spaces, so each of their characters counts as a word.
_WORD = re.compile(r"[\u2e80-\u9fff]|[^\W_\u2e80-\u9fff]+")

Run = tuple[str, ...]


def _words(text: str) -> list[str]:
    plain = views(text.encode(errors="replace").decode())[0].text
    return _WORD.findall(unicodedata.normalize("NFKC", plain).casefold())


def _runs(words: list[str], length: int) -> set[Run]:
    return set(zip(*(words[skip:] for skip in range(length)), strict=False))


def _short_runs(words: list[str]) -> set[Run]:
    return _runs(words, 1) | _runs(words, 2)


class Quotations:
    """An index of a collection's wording. Pieces go by their number in `collection.drafts`."""

    def __init__(self, collection: Collection) -> None:
        self._spelling = collection.spelling
        self._long: dict[Run, list[int]] = defaultdict(list)
        short: dict[Run, set[int]] = defaultdict(set)
        for number, draft in enumerate(collection.drafts):
            for words in map(_words, (draft.original, draft.text)):
                for run in _runs(words, QUOTED_WORDS):
                    self._long[run].append(number)
                for run in _short_runs(words):
                    short[run].add(number)
        self._short = {
            run: pieces
            for run, pieces in short.items()
            if len(run) > 1 or len(pieces) <= RARE_IN_PIECES
        }

    def quoted_at_length(self, prompt: str) -> set[int]:
        """The pieces that share `QUOTED_WORDS` words in a row with the prompt."""
        runs = _runs(_words(prompt), QUOTED_WORDS)
        return {number for run in runs for number in self._long.get(run, ())}

    def avoids(self, prompt: str) -> bool:
        """Whether the prompt shares no two words in a row, and no rare word, with any piece."""
        return self._short.keys().isdisjoint(_short_runs(_words(prompt)))

    def hinted_by(self, prompt: str) -> Callable[[int, int], bool]:
        """A test of whether the prompt may give away a token that a piece's draft drew.

        It may if it has the token itself, or two words in a row or a rare word of the piece.
        """
        words = _words(prompt)
        shared = [self._short[run] for run in _short_runs(words) if run in self._short]
        spaced = " " + " ".join(words)
        touches = cache(lambda number: any(number in pieces for pieces in shared))

        def hints(number: int, token: int) -> bool:
            spelling = self._spelling(token)
            if own := " ".join(_words(spelling)):
                return touches(number) or " " * spelling[0].isspace() + own in spaced
            return touches(number) or (bool(prompt) and spelling.strip() in prompt)

        return hints
