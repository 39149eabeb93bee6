"""A text as sentences of tokens, the same however it was wrapped, saved or given twins."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, repeat
from typing import NamedTuple

import numpy as np

from countermark.text.frozen.quotations import quotations
from countermark.text.frozen.sentences import sentence_spans
from countermark.text.frozen.words import pieces
from countermark.text.normalize import views

# Compounds and contractions are single tokens, so no part of one is taken for a word.
_TOKEN = re.compile(r"\w+(?:[-'/]\w+)*|\S")
_LETTERS = re.compile(r"[^\W\d]+")
_GAP = re.compile(r"(\s+)")
_REPLY_LINE = re.compile(r"^[\ufeff ]{0,3}>.*", re.MULTILINE)


class Change(NamedTuple):
    """New words for `start` to `end` of `Prose.text`."""

    start: int
    end: int
    words: str


@dataclass(frozen=True)
class Sentence:
    start: int
    end: int
    tokens: list[str]
    starts: list[int]
    # Whether it stands behind ">". That is a quotation to the writer, but may be a marked text.
    replied: bool


class Prose:
    def __init__(self, source: str) -> None:
        self._source = source
        self._view = views(source)[-1]
        self.text = self._view.text
        masks = [piece.editable() for piece in pieces([self.text])]
        self._free = np.concatenate([np.empty(0, np.bool_), *masks])
        for start, end in quotations(self.text):
            self._free[start:end] = False

    def is_free(self, start: int, end: int) -> bool:
        """Whether every word here is plain prose: no code, markup or quotation."""
        return all(self._free[it.start()] for it in _LETTERS.finditer(self.text, start, end))

    def sentences(self) -> Iterator[Sentence]:
        spans = sentence_spans(self.text)
        replies = np.array([line.span() for line in _REPLY_LINE.finditer(self._source)], np.intp)
        firsts_and_lasts = np.array(spans, np.intp).reshape(-1, 2) - np.arange(2, dtype=np.intp)
        edges = replies.ravel().searchsorted(self._view.source_offsets(firsts_and_lasts), "right")
        for (start, end), (first, last) in zip(spans, edges.tolist(), strict=True):
            found = list(_TOKEN.finditer(self.text, start, end))
            tokens, starts = [it[0] for it in found], [it.start() for it in found]
            yield Sentence(start, end, tokens, starts, replied=first % 2 == 1 or first != last)

    def source_span(self, start: int, end: int) -> tuple[int, int]:
        first, last = self._view.source_span(start, end - 1)
        return first, last + 1

    def changed(self, changes: Iterable[Change]) -> str:
        """The source with these changes, which keep its line breaks and its kind of apostrophe."""
        parts, done = [], 0
        apostrophe = max("'\u2019", key=self._source.count)
        for change in sorted(changes):
            start, end = self.source_span(change.start, change.end)
            words = change.words.replace("'", apostrophe).split(" ")
            gaps = _GAP.findall(self._source, start, end)
            while len(gaps) >= len(words) and " " in gaps:
                gaps.remove(" ")
            spaced = map(str.__add__, chain([""], gaps, repeat(" ")), words)
            parts += [self._source[done:start], *spaced]
            done = end
        return "".join([*parts, self._source[done:]])
