"""A file's source as a flat row of fragments, each of which knows its inline styling."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from enum import IntEnum
from itertools import takewhile
from typing import NamedTuple


class Hold(IntEnum):
    """What a mark must leave as it is."""

    NOTHING = 0
    # Links and quotations: their characters and spacing may change.
    WORDS = 1
    # Code, headings and fields.
    CHARACTERS = 2


@dataclass(eq=False)
class Element:
    """An inline element, which may be closed and opened again around a word that moves."""

    opening: str
    closing: str = ""


Style = tuple[Element, ...]


class Fragment(NamedTuple):
    """A piece of a file's source, with the text that it shows and its inline styling."""

    source: str
    # What a reader sees: nothing for markup, and line feeds alone for a break.
    text: str = ""
    style: Style = ()
    hold: Hold = Hold.NOTHING
    # No word may move across it: a picture, a footnote's sign, a bookmark.
    pinned: bool = False


def tidied(text: str) -> str:
    """`text` with one blank line between paragraphs, and no lone space beside a line end."""
    return re.sub(r"\n{3,}", "\n\n", text.replace(" \n", "\n").replace("\n ", "\n")).strip("\n ")


def text_of(fragments: Iterable[Fragment]) -> str:
    return "".join([fragment.text for fragment in fragments])


def source_of(fragments: Iterable[Fragment]) -> str:
    """The markup of these fragments, which for unedited ones is the file's own."""
    parts: list[str] = []
    now: Style = ()
    for fragment in (*fragments, Fragment("")):
        if fragment.style != now:
            pairs = zip(now, fragment.style, strict=False)
            shared = len(list(takewhile(lambda pair: pair[0] is pair[1], pairs)))
            parts += [element.closing for element in reversed(now[shared:])]
            parts += [element.opening for element in fragment.style[shared:]]
            now = fragment.style
        parts.append(fragment.source)
    return "".join(parts)


def lines_of(fragments: Iterable[Fragment]) -> Iterator[tuple[list[Fragment], list[Fragment]]]:
    """For each line of text: the markup and white space before it, and its own fragments."""
    before: list[Fragment] = []
    line: list[Fragment] = []
    after: list[Fragment] = []
    for fragment in fragments:
        if fragment.text.startswith("\n") and line:
            yield before, line
            before, line, after = after, [], []
        if fragment.text.strip(" \n"):
            line += [*after, fragment]
            after = []
        else:
            (after if line else before).append(fragment)
    yield before, line
    yield after, []
