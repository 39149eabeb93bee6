"""Sets text on justified pages, and writes them as a PDF with the font inside."""

import io
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from countermark.errors import InputError, needs_extra
from countermark.text.frozen import grid
from countermark.text.normalize import View
from countermark.text.wrapping import unwrap

_FONT_FILE = Path(__file__).with_name("font") / "LiberationSerif-Regular.ttf"
_FONT = "LiberationSerif"
_INVISIBLE = re.compile(r"[\xad\u200b\u2060\ufeff]")
# A line that would need wider gaps is left ragged.
_WIDEST_GAP = 3 * grid.WORD_GAP
_DEEPEST_INDENT = 40


class MeasuredWord(NamedTuple):
    """A word with the width of its ink, in points."""

    text: str
    # From where it is drawn to where its ink starts.
    bearing: float
    width: float


@dataclass
class TypesetLine:
    """A line to draw, in row `number` of its page.

    `lefts` is where each word's ink starts, in points, and `drop` the grid steps added above the
    line. A mark changes one of the two.
    """

    number: int
    words: list[MeasuredWord]
    lefts: list[float]
    drop: int = 0


Page = list[TypesetLine]


@cache
def _fonts() -> tuple[Any, Any]:
    """The font as the PDF will hold it, and drawn large, to find the edges of its ink."""
    with needs_extra("pages"):
        from PIL import ImageFont
        from reportlab.pdfbase import pdfmetrics, ttfonts
    font = ttfonts.TTFont(_FONT, str(_FONT_FILE))
    pdfmetrics.registerFont(font)
    return font, ImageFont.truetype(_FONT_FILE, 20 * grid.FONT_SIZE)


@cache
def _glyph(character: str) -> tuple[float, float, float]:
    """A character's advance, and where its ink starts and ends, in points."""
    font, large = _fonts()
    if ord(character) not in font.face.charToGlyph or unicodedata.bidirectional(character) == "R":
        raise InputError(
            f"pages cannot show U+{ord(character):04X}: their font has Latin, Greek and Cyrillic"
        )
    advance = font.stringWidth(character, grid.FONT_SIZE)
    mask, (origin, _) = large.getmask2(character, "L")
    if not (box := mask.getbbox()):
        return advance, 0.0, advance
    scale = grid.FONT_SIZE / large.size
    return advance, (origin + box[0]) * scale, (origin + box[2]) * scale


def _words(text: str, room: float) -> Iterator[MeasuredWord]:
    """A word with its measures, split into parts if it is wider than `room` points."""
    start, pen = 0, 0.0
    bearing = right = _glyph(text[0])[1]
    for at, character in enumerate(text):
        advance, ink_start, ink_end = _glyph(character)
        if pen + ink_end - bearing > room:
            yield MeasuredWord(text[start:at], bearing, right - bearing)
            start, pen, bearing, right = at, 0.0, ink_start, ink_start
        pen, right = pen + advance, max(right, pen + ink_end)
    yield MeasuredWord(text[start:], bearing, right - bearing)


def _broken(
    words: Iterable[MeasuredWord], room: float
) -> Iterator[tuple[list[MeasuredWord], float]]:
    """Each line of a paragraph, with the gap between its words."""
    line: list[MeasuredWord] = []
    ink = 0.0
    for word in words:
        if line and ink + word.width + len(line) * grid.WORD_GAP > room:
            gap = (room - ink) / max(len(line) - 1, 1)
            yield line, gap if gap <= _WIDEST_GAP else grid.WORD_GAP
            line, ink = [], 0.0
        line.append(word)
        ink += word.width
    yield line, grid.WORD_GAP


def laid_out(text: str) -> list[Page]:
    """The text broken into justified lines and pages.

    Wrapped lines are joined first. Other line breaks, indents and one blank line are kept.
    """
    text = "\n".join(unicodedata.normalize("NFC", _INVISIBLE.sub("", text)).splitlines())
    measured = cache(lambda word, room: list(_words(word, room)))
    pages: list[Page] = []
    number, after_blank = grid.ROWS, False
    for paragraph in unwrap(View(text)).text.expandtabs(4).split("\n"):
        if not paragraph.strip():
            after_blank = True
            continue
        indent = min(len(paragraph) - len(paragraph.lstrip()), _DEEPEST_INDENT) * grid.WORD_GAP
        number, after_blank = number + after_blank, False
        room = grid.MEASURE - indent
        words = (part for word in paragraph.split() for part in measured(word, room))
        for line, gap in _broken(words, room):
            if number >= grid.ROWS:
                pages.append([])
                number = 0
            lefts = [grid.MARGIN + indent]
            for word in line[:-1]:
                lefts.append(lefts[-1] + word.width + gap)
            pages[-1].append(TypesetLine(number, line, lefts))
            number += 1
    return pages


def pdf_of(pages: Sequence[Page]) -> bytes:
    """The pages as a PDF. Equal pages give equal bytes."""
    font, _ = _fonts()
    from reportlab.pdfgen.canvas import Canvas

    file = io.BytesIO()
    canvas = Canvas(file, (grid.WIDTH, grid.HEIGHT), invariant=True, initialFontName=_FONT)
    # The library's placeholders would show in a viewer's title bar.
    for clear in (canvas.setTitle, canvas.setAuthor, canvas.setSubject):
        clear("")
    for page in pages:
        pen, dropped = canvas.beginText(), 0
        pen.setFont(font.fontName, grid.FONT_SIZE)
        for row in page:
            dropped += row.drop
            depth = grid.FIRST_BASELINE + row.number * grid.PITCH + dropped * grid.STEP
            for word, left in zip(row.words, row.lefts, strict=True):
                pen.setTextOrigin(left - word.bearing, grid.HEIGHT - depth)
                pen.textOut(word.text + " ")
        canvas.drawText(pen)
        canvas.showPage()
    canvas.save()
    return file.getvalue()
