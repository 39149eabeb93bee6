"""Moves the words of a Word file or a web page, by widening and narrowing the gaps between them.

A word that moves forward widens the gap before it and narrows the one after. So a line's length
changes by two shifts at most, and it seldom breaks elsewhere. Code and headings stay as they are.
"""

import html
import re
import unicodedata
from abc import abstractmethod
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator
from functools import cache, lru_cache
from itertools import accumulate, groupby, pairwise

import numpy as np

from countermark.files.docx import WordFile
from countermark.files.html import WebPage
from countermark.files.spacing.office_printer import printed
from countermark.files.styled.file import StyledFile
from countermark.files.styled.fragments import Element, Fragment, Hold, text_of
from countermark.kernels.arrays import Ints
from countermark.text.placement import SHIFT, Movable, Page, Spacing, word_spans


class _Flowing(Movable):
    """A gap is carried by the character that ends it, which is a space where there is one."""

    flows = True

    def __init__(self, name: str, data: bytes, file: StyledFile) -> None:
        self.name, self.data, self._file = name, data, file
        self._fragments = fragments = file.fragments
        text = text_of(fragments)
        starts = [0, *accumulate(len(it.text) for it in fragments)]
        spans = word_spans(text)
        gaps = np.full(len(spans), np.nan)
        # For each fragment: the gaps in it, each with the end of its carrier.
        self._gaps: dict[int, list[tuple[int, int]]] = defaultdict(list)
        for gap, ((_, end), (start, _)) in enumerate(pairwise(spans)):
            between = text[end:start]
            carrier = end + between.rfind(" ") if " " in between else start - 1
            at = bisect_right(starts, carrier) - 1
            if fragments[at].hold < Hold.CHARACTERS and not {"\n", "\t"} & set(between):
                gaps[gap] = self._room(at, carrier + 1 - starts[at])
            if np.isfinite(gaps[gap]):
                self._gaps[at].append((gap, carrier + 1 - starts[at]))
        self.spacing = Spacing([text[start:end] for start, end in spans], gaps)

    @property
    def capacity(self) -> int:
        return int(np.isfinite(self.spacing.gaps).sum())

    def moved(self, signs: Ints) -> bytes:
        shifts = np.diff(signs).tolist()
        fragments: list[list[Fragment]] = []
        for at, fragment in enumerate(self._fragments):
            pieces, done = [], 0
            for gap, end in self._gaps.get(at, ()):
                if shifts[gap]:
                    pieces += self._widened(at, done, end, shifts[gap])
                    done = end
            rest = self._piece(at, done, len(fragment.text)) if pieces else [fragment]
            fragments.append(pieces + rest)
        return self._file.saved_as(self._joined(fragments))

    def _piece(self, at: int, start: int, end: int) -> list[Fragment]:
        """Some characters of a fragment, or nothing if there are none."""
        fragment = self._fragments[at]
        if (text := fragment.text[start:end]) == fragment.text:
            return [fragment]
        source = text if fragment.source == fragment.text else html.escape(text, quote=False)
        return [fragment._replace(source=source, text=text)] if text else []

    def _joined(self, fragments: list[list[Fragment]]) -> list[Fragment]:
        """One row of what became of each fragment."""
        return [piece for pieces in fragments for piece in pieces]

    @abstractmethod
    def _room(self, at: int, end: int) -> float:
        """The ems added to a fragment's character before `end`. NaN if it can carry no gap."""

    @abstractmethod
    def _widened(self, at: int, start: int, end: int, shifts: int) -> list[Fragment]:
        """These characters of a fragment, with more room after the last."""


class MovableWebPage(_Flowing):
    """An empty `span` with a margin stands in each gap that changes."""

    _WITHIN_TEXT = re.compile(r"(?i)<!--|<w?br\b")
    _MARGIN = re.compile(r"<span\b[^<>]*margin-left:\s*(-?0?\.05)em")

    def __init__(self, name: str, data: bytes) -> None:
        super().__init__(name, data, WebPage(name, data))

    def pages(self) -> Iterator[Page]:
        return iter(())

    def _room(self, at: int, end: int) -> float:
        width, is_last = 0.0, end == len(self._fragments[at].text)
        while is_last and not self._fragments[at := at + 1].text:
            width += sum(map(float, self._MARGIN.findall(self._fragments[at].source)))
        return width

    def _widened(self, at: int, start: int, end: int, shifts: int) -> list[Fragment]:
        margin = f'<span style="all:unset;margin-left:{shifts * SHIFT:g}em"></span>'
        return [*self._piece(at, start, end), Fragment(margin, "", self._fragments[at].style)]

    def _is_tag(self, fragment: Fragment) -> bool:
        """A line break or a comment is part of the text around it."""
        return fragment.pinned and not self._WITHIN_TEXT.match(fragment.source)

    def _joined(self, fragments: list[list[Fragment]]) -> list[Fragment]:
        """A text between two tags gets one `span` around it, to stay one item of a flex or grid."""
        row = []
        for (style, _), group in groupby(fragments, lambda it: (it[0].style, self._is_tag(it[0]))):
            texts = list(group)
            if any(len(pieces) > 1 for pieces in texts):
                style = (*style, Element('<span style="all:unset">', "</span>"))
            row += [it._replace(style=style) for pieces in texts for it in pieces]
        return row


_STYLE_USED = re.compile(r'<(?:\w+:)?([pr])Style\b[^<>]*?val="([^"]*)"')
_PARAGRAPH = re.compile(r"<(?:\w+:)?p[\s/>]")
# A run's own width, which comes before the old properties that a tracked change holds.
_WIDTH = re.compile(r'(?s)(?:(?!rPrChange).)*?(<(?:\w+:)?w\s[^<>]*?\bval="(\d+)%?"[^<>]*/>)')
# What follows the width among a run's properties (ECMA-376, CT_RPr).
_AFTER_WIDTH = (
    "kern|position|sz|szCs|highlight|u|effect|bdr|shd|fitText|vertAlign|rtl|cs|em|lang|"
    "eastAsianLayout|specVanish|oMath|rPrChange"
)


@lru_cache(maxsize=1024)
def _with_width(opening: str, percent: int) -> str:
    """The opening of a run, with its properties, and this width among them."""
    w = re.split(r"r[\s>]", opening[1:], maxsplit=1)[0]
    width = f'<{w}w {w}val="{percent}"/>'
    if found := _WIDTH.match(opening):
        return opening[: found.start(1)] + width + opening[found.end(1) :]
    if place := re.search(rf"<{w}(?:{_AFTER_WIDTH})[\s/>]|<w14:|</{w}rPr>", opening):
        return opening[: place.start()] + width + opening[place.start() :]
    return f"{re.sub(f'<{w}rPr ?/>', '', opening)}<{w}rPr>{width}</{w}rPr>"


def _ems(character: str) -> float:
    """About how wide a carrier is."""
    return 1.0 if unicodedata.east_asian_width(character) in ("W", "F") else 0.25


class MovableWordFile(_Flowing):
    """The character that carries a gap gets a run of its own, with another width (`w:w`).

    `w:spacing` would not do: LibreOffice 7 ignores a negative one at the end of a run.
    """

    def __init__(self, name: str, data: bytes) -> None:
        file = WordFile(name, data)
        inherited, paragraph_style = cache(file.character_width), ""
        # The width that each fragment of text has now.
        self._percents: dict[int, int] = {}
        for at, (source, text, style, _, _) in enumerate(file.fragments):
            if _PARAGRAPH.match(source):
                paragraph_style = ""
            elif used := _STYLE_USED.match(source):
                paragraph_style = used[2] if used[1] == "p" else paragraph_style
            elif text and len(style) > 1:
                own, used = _WIDTH.match(style[-2].opening), _STYLE_USED.search(style[-2].opening)
                percent = own[2] if own else inherited(used[2] if used else "", paragraph_style)
                self._percents[at] = int(percent)
        super().__init__(name, data, file)

    def _room(self, at: int, end: int) -> float:
        carrier = self._fragments[at].text[end - 1]
        # A narrow letter cannot take up a shift unseen.
        if at not in self._percents or not (carrier.isspace() or _ems(carrier) == 1):
            return np.nan
        return (self._percents[at] - 100) / 100 * _ems(carrier)

    def _widened(self, at: int, start: int, end: int, shifts: int) -> list[Fragment]:
        text, (*outer, run, inner) = self._fragments[at].text, self._fragments[at].style
        change = round(100 * shifts * SHIFT / _ems(text[end - 1]))
        opening = _with_width(run.opening, max(self._percents[at] + change, 1))
        style = (*outer, Element(opening, run.closing), inner)
        carrier = [it._replace(style=style) for it in self._piece(at, end - 1, end)]
        return self._piece(at, start, end - 1) + carrier

    def pages(self) -> Iterator[Page]:
        """As LibreOffice sets them, if it is installed."""
        if not (data := printed(self.name, self.data)):
            return
        from countermark.files.spacing.pdf import PdfFile

        pdf = PdfFile(self.name, data)
        numbers, orders = pdf.spacing.places_in(self.spacing)
        for image, boxes, own, steps in pdf.pages():
            known = numbers[own] >= 0
            yield Page(image, boxes[known], numbers[own][known], (steps * orders[own])[known])
