"""Sentences in any script, as `meaning` reads them. Marked text depends on these rules.

They start from `sentences.py`, and go on to divide what its rules leave too long.
"""

import re
from collections.abc import Iterator

from countermark.text.frozen.sentences import sentence_spans

# The stops of Greek, Armenian, Urdu, Sanskrit, Tibetan, Burmese, Amharic, Khmer and Mongolian.
_OTHER_STOP = re.compile(
    r"(?:[\u037e\u0589\u06d4\u0965\u0f0d\u104b\u1362\u1367\u17d4\u1803]|(?<=[\u03ac-\u03ce]);)+\s*"
)
# Where nothing is in capitals, a small letter after a stop does not show that a sentence goes on.
_ANY_STOP = re.compile(r"(?<=\w\w)[.!?]+\s+")
# Thai has no stops, and a transcript may have none. A longer piece is cut at its spaces.
LONGEST, _PART = 480, re.compile(r"(?s)\S.{100,199}?(?=\s)|\S.{0,199}")
_MARKUP = re.compile(r"\A(?:[-*+\u2022>]|\d{1,2}[.)]|#{1,6})(?:\s+|\Z)|[*_`]+")
_LETTER = re.compile(r"[^\W\d_]")


def _split(text: str, start: int, end: int, stop: re.Pattern[str]) -> Iterator[tuple[int, int]]:
    for found in stop.finditer(text, start, end):
        yield start, found.start() + len(found[0].rstrip())
        start = found.end()
    yield start, end


def _spans(text: str) -> Iterator[tuple[int, int]]:
    for sentence in sentence_spans(text):
        for first, last in _split(text, *sentence, _OTHER_STOP):
            is_lower = text[first:last].islower()
            for start, end in _split(text, first, last, _ANY_STOP) if is_lower else [(first, last)]:
                if end - start <= LONGEST:
                    yield start, end
                else:
                    yield from (part.span() for part in _PART.finditer(text, start, end))


def statements(text: str) -> Iterator[tuple[str, int, int]]:
    """(words, start, end) of each sentence with a letter. The words lack Markdown's marks."""
    for start, end in _spans(text):
        words = " ".join(_MARKUP.sub("", text[start:end]).split())
        if _LETTER.search(words):
            yield words, start, end
