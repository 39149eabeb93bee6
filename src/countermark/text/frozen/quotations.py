"""Finds what is quoted. Where a mark is unpaired, the rules lean towards covering too much."""

import re
from collections.abc import Iterator

from countermark.text.frozen.markup import Span

_PARAGRAPH = re.compile(r"(?:[^\n]++|\n(?![ \t]*\n))++")
_DOUBLE = re.compile(r'["\xab\xbb]')
_BEFORE_OPENING = " \t\n([*_-\u2013\u2014"
_SINGLE = re.compile(r"(?P<opens>(?<![\w.,!?'])'(?=\w))|(?<=\S)'(?!\w)")


def quotations(text: str) -> Iterator[Span]:
    """`text` has straight quotation marks, as its canonical view does. Spans may overlap."""
    for paragraph in _PARAGRAPH.finditer(text):
        yield from _in_double_marks(text, *paragraph.span())
        yield from _in_single_marks(text, *paragraph.span())


def _in_double_marks(text: str, start: int, end: int) -> Iterator[Span]:
    # A mark's shape says which end it is, so one lost mark does not turn the rest inside out.
    opened, outside_from = None, start
    for mark in _DOUBLE.finditer(text, start, end):
        at = mark.start()
        before, after = text[at - 1] if at > start else " ", text[at + 1 : at + 2]
        opens = after.isalnum() and before in _BEFORE_OPENING
        closes = before not in _BEFORE_OPENING and not after.isalnum()
        if opened is None and not closes:
            opened = at
        elif not opens and not (opened is None and before.isdigit()):
            yield outside_from if opened is None else opened, at + 1
            opened, outside_from = None, at + 1
    if opened is not None:
        yield opened, end


def _in_single_marks(text: str, start: int, end: int) -> Iterator[Span]:
    # A plural's apostrophe looks like the end, so each one up to the next opening may be the end.
    reached = None
    for mark in _SINGLE.finditer(text, start, end):
        if mark["opens"]:
            reached = mark.start()
        elif reached is not None:
            yield reached, mark.end()
            reached = mark.end()
