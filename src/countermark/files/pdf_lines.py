"""The lines of a PDF page's text layer, with each character where the page shows it.

PDFium's own text is not enough. It lists the letters of a fallback font apart from their words,
drops spaces that are drawn on their own, and makes one space of two. Character marks live in
exactly those. Lengths are in points.
"""

import ctypes
import math
import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import accumulate, pairwise
from statistics import median, median_low
from typing import Any, NamedTuple

from countermark.files.reading_order import Line

# PDFium's code for a hyphen at the end of a line, after which it puts no line break.
_LINE_END_HYPHEN = 2
_RIGHT_TO_LEFT = re.compile("[\u0590-\u08ff\ufb1d-\ufdff\ufe70-\ufefc]")
_UNPRINTABLE = re.compile("[\0-\x08\x0b-\x1f\ufffe\uffff]")
_NUMERALS = frozenset(map(chr, range(0x2160, 0x2180)))
# The cosine and sine of 0 to 3 clockwise quarter turns.
_TURNS = ((1, 0), (0, 1), (-1, 0), (0, -1))
# The narrowest gap between two words, in heights of a glyph.
_WORD_GAP = 0.2
_LONGEST_ROW = 1000


class _Glyph(NamedTuple):
    """A character and its box, turned so that its line runs from left to right.

    Glyphs drawn in turn on one line have consecutive `number`s. `spaced` says that PDFium saw
    a gap before this one.
    """

    character: str
    left: float
    right: float
    height: float
    number: int
    spaced: bool


class _Row(NamedTuple):
    """Glyphs on one baseline. `y` grows down the page once it is turned upright."""

    glyphs: list[_Glyph]
    y: float


def keep_if_blank(text_object: Any) -> None:
    """Make PDFium list a text object that has only spaces. Call this before `get_textpage`.

    It skips objects whose bounds have no width, and an outline gives them some.
    """
    from pypdfium2 import raw

    left, bottom, right, top = (ctypes.c_float() for _ in range(4))
    raw.FPDFPageObj_GetBounds(text_object, left, bottom, right, top)
    if right.value - left.value < 0.02:
        raw.FPDFTextObj_SetTextRenderMode(text_object, raw.FPDF_TEXTRENDERMODE_STROKE)
        raw.FPDFPageObj_SetStrokeWidth(text_object, 1)
        # Any transform makes it measure the bounds again.
        raw.FPDFPageObj_Transform(text_object, 1, 0, 0, 1, 0, 0)


def lines_of(text_page: Any) -> list[Line]:
    """In the order in which they are drawn. `text_page` is a `pypdfium2.PdfTextPage`."""
    lines = []
    for row in _merged(_rows(text_page.raw)):
        for glyphs in _cut_at_gutters(_left_to_right(row.glyphs)):
            if (text := _spelled(glyphs)).strip():
                left, right = min(it.left for it in glyphs), max(it.right for it in glyphs)
                lines.append(Line(text, left, right, row.y, max(it.height for it in glyphs)))
    return lines


def _rows(text_page: Any) -> Iterator[_Row]:
    """PDFium's lines, without the spaces and line breaks that it adds."""
    from pypdfium2 import raw

    box, row = raw.FS_RECTF(), None
    number, spaced, cos, sin = 0, False, 1, 0
    for index in range(raw.FPDFText_CountChars(text_page)):
        code = raw.FPDFText_GetUnicode(text_page, index)
        if code in (10, 13, 32) and raw.FPDFText_IsGenerated(text_page, index):
            spaced, ends_row = True, code != 32
        else:
            if row is None:
                angle = raw.FPDFText_GetCharAngle(text_page, index)
                cos, sin = _TURNS[round(angle / (math.pi / 2)) % 4]
                row = _Row([], _baseline(text_page, index, cos, sin))
            raw.FPDFText_GetLooseCharBox(text_page, index, box)
            start, end = box.left * cos - box.top * sin, box.right * cos - box.bottom * sin
            if end < start:
                start, end = end, start
            height = box.right - box.left if sin else box.top - box.bottom
            # PDFium now and then runs two lines together.
            if row.glyphs and end < row.glyphs[-1].left:
                y = _baseline(text_page, index, cos, sin)
                if abs(y - row.y) > height / 2:
                    yield row
                    row = _Row([], y)
            ends_row = code == _LINE_END_HYPHEN and raw.FPDFText_IsHyphen(text_page, index) == 1
            character = "-" if ends_row else chr(code) if code < 0x110000 else "\ufffd"
            row.glyphs.append(_Glyph(character, start, end, height, number, spaced))
            number, spaced = number + 1, False
        if ends_row and row:
            yield row
            row, number = None, number + 1
    if row:
        yield row


def _baseline(text_page: Any, index: int, cos: int, sin: int) -> float:
    from pypdfium2 import raw

    x, y = ctypes.c_double(), ctypes.c_double()
    raw.FPDFText_GetCharOrigin(text_page, index, x, y)
    return -x.value * sin - y.value * cos


def _merged(rows: Iterator[_Row]) -> list[_Row]:
    """Some producers draw all of one font first, and fill in the other fonts' letters later."""
    merged = []
    on_baseline: dict[int, list[_Row]] = defaultdict(list)
    for row in rows:
        earlier = on_baseline[round(row.y)]
        if host := next((it for it in earlier[-4:] if _fills_in(row.glyphs, it.glyphs)), None):
            host.glyphs.extend(row.glyphs)
        else:
            earlier.append(row)
            merged.append(row)
    return merged


def _fills_in(glyphs: list[_Glyph], host: list[_Glyph]) -> bool:
    """Whether `glyphs` touch the line `host`, and do not start on top of one of its letters."""
    if len(host) > _LONGEST_ROW:
        return False
    first = glyphs[0]
    middle, margin = (first.left + first.right) / 2, first.height / 2
    return (
        first.left - margin < max(it.right for it in host)
        and min(it.left for it in host) < max(it.right for it in glyphs) + margin
        and not any(it.left < middle < it.right and not it.character.isspace() for it in host)
    )


def _left_to_right(glyphs: list[_Glyph]) -> list[_Glyph]:
    """Sorted by place if one lies wholly before an earlier one. Accents and ligatures do not."""
    furthest = accumulate((it.left for it in glyphs), max)
    if all(it.left + it.right >= 2 * left for it, left in zip(glyphs, furthest, strict=True)):
        return glyphs
    if _RIGHT_TO_LEFT.search("".join(it.character for it in glyphs)):
        return glyphs
    return sorted(glyphs, key=lambda it: it.left + it.right)


def _cut_at_gutters(glyphs: list[_Glyph]) -> Iterator[list[_Glyph]]:
    """A row that crosses columns is cut at each wide gap with three words on either side."""
    inked = [at for at, it in enumerate(glyphs) if not it.character.isspace()]
    gaps = [
        (after, glyphs[after].left - glyphs[before].right)
        for before, after in pairwise(inked)
        if after > before + 1 or glyphs[after].spaced
    ]
    start, last_cut = 0, -1
    usual = median(width for _, width in gaps) if gaps else 0
    for count, (after, width) in enumerate(gaps[:-2]):
        if count - last_cut > 2 and width > max(3 * usual, glyphs[after].height):
            yield glyphs[start:after]
            start, last_cut = after, count
    yield glyphs[start:]


def _spelled(glyphs: list[_Glyph]) -> str:
    characters = [it.character for it in glyphs]
    for at in _doubled_spaces(glyphs):
        characters[at] = "  "
    spread = _spread(glyphs)
    for at, (before, glyph) in enumerate(pairwise(glyphs), 1):
        gap = glyph.left - before.right
        if glyph.number != before.number + 1 or at in spread:
            spaced = gap - spread.get(at, 0) > _WORD_GAP * min(before.height, glyph.height)
        else:
            spaced = glyph.spaced
        if spaced and not (before.character.isspace() or glyph.character.isspace()):
            characters[at] = " " + glyph.character
    # A character beyond U+FFFF may come as two surrogates.
    text = "".join(characters).encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    return re.sub("\u2010$", "-", _UNPRINTABLE.sub("\ufffd", text))


def _spread(glyphs: list[_Glyph]) -> dict[int, float]:
    """The gap that justifying put before each glyph at which a numeral meets its neighbour.

    Chromium spreads Roman numerals, which are homoglyphs of letters, all by the same amount.
    """
    gaps = {
        at: glyph.left - before.right
        for at, (before, glyph) in enumerate(pairwise(glyphs), 1)
        if (before.character in _NUMERALS or glyph.character in _NUMERALS)
        and not (before.character.isspace() or glyph.character.isspace())
    }
    return dict.fromkeys(gaps, max(median_low(gaps.values() or [0]), 0))


def _doubled_spaces(glyphs: list[_Glyph]) -> list[int]:
    """Where a space is twice as wide as the line's narrowest. Justifying stretches all alike."""
    widths = {
        at: glyphs[at + 1].left - min(glyphs[at - 1].right, glyphs[at].left)
        for at in range(1, len(glyphs) - 1)
        if glyphs[at].character == " "
        and not (glyphs[at - 1].character.isspace() or glyphs[at + 1].character.isspace())
    }
    if not widths:
        return []
    natural = max(0.1, *(glyphs[at].right - glyphs[at].left for at in widths))
    all_doubled = all(abs(width / natural - 2) < 0.05 for width in widths.values())
    single = natural if all_doubled else max(min(widths.values()), natural)
    # Gaps of any other width were set by place, as in a table or over a scan.
    if any(1.35 < width / single < 1.6 or width / single > 2.6 for width in widths.values()):
        return []
    return [at for at, width in widths.items() if width > 1.5 * single]
