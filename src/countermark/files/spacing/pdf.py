"""Moves the words of a PDF by changing the numbers in its `TJ` operators.

Each operator ends where it did before, so nothing after it is displaced.
"""

import io
from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import pikepdf

from countermark.errors import InputError
from countermark.files.formats import parsing
from countermark.files.pdf import PDFIUM
from countermark.files.spacing.pdf_content import Interpreter, Show, Stream, turned
from countermark.files.spacing.pdf_views import changed_characters, image_of
from countermark.files.spacing.pdf_words import (
    TO_MOVE,
    TO_READ,
    Cuts,
    Word,
    gaps_after,
    words_of,
)
from countermark.kernels.arrays import Floats, Ints
from countermark.text.extracted import Gray
from countermark.text.placement import EM_PIXELS, SHIFT, Movable, Page, Spacing

MOST_PAGES = 1000
# The most pixels on a side of a page's image.
_LONGEST_SIDE = 3000
# No word moves further than one of this size would, in points.
_LARGEST_EM = 16
_SAMPLE_PAGES = 2
# The number of the word that stands for whatever does not move.
_STILL = -1


class _Sheet(NamedTuple):
    """The words of page `index`. The first has the number `first` in the document."""

    index: int  # type: ignore[assignment]
    turns: int
    words: list[Word]
    first: int


def _step(word: Word) -> float:
    """How far to the right a word goes when it moves forward, which is towards the next."""
    return SHIFT * min(word.em, _LARGEST_EM) * word.direction


def _spacing(pages: list[list[Word]]) -> Spacing:
    words = [word.text for page in pages for word in page]
    return Spacing(words, np.concatenate([[], *map(gaps_after, pages)]))


class PdfFile(Movable):
    """The first `most_pages` pages of a PDF, cut into words."""

    flows = False

    def __init__(
        self, name: str, data: bytes, most_pages: int = MOST_PAGES, cuts: Cuts = TO_READ
    ) -> None:
        self.name, self.data = name, data
        with parsing(name):
            try:
                self._pdf = pikepdf.open(io.BytesIO(data))
            except pikepdf.PasswordError:
                raise _encrypted(name) from None
            interpreter = Interpreter(name)
            pages = [interpreter.streams(page) for page in islice(self._pdf.pages, most_pages)]
        self._streams: list[Stream] = []
        self._shows: list[list[Show]] = []
        self._sheets: list[_Sheet] = []
        self._words: list[Word] = []
        for index, streams in enumerate(pages):
            # A form that is drawn twice, such as a letterhead, would move in both places.
            own = [it for it in streams if interpreter.uses[it.owner.objgen] <= 1]
            self._streams += own
            self._shows.append([it for one in own for it in one.parts if isinstance(it, Show)])
            words, turns = words_of(self._shows[-1], cuts)
            if words:
                self._sheets.append(_Sheet(index, turns, words, len(self._words)))
                self._words += words
        self.spacing = _spacing([it.words for it in self._sheets])
        self._steps = np.array(list(map(_step, self._words)))
        self._templates: list[_Template] = []

    @classmethod
    def to_mark(cls, name: str, data: bytes) -> "PdfFile":
        """Refuses a file that marking would spoil, or that has nothing to move."""
        file = cls(name, data, cuts=TO_MOVE)
        with parsing(name):
            if file._pdf.is_encrypted:
                raise _encrypted(name)
            if _is_signed(file._pdf):
                raise InputError(
                    f"{name} is signed, and moving its words would break the signature: mark the "
                    "unsigned document, and then sign each copy"
                )
            if len(file._pdf.pages) > MOST_PAGES:
                raise InputError(f"{name} has over {MOST_PAGES:,} pages: split it")
        if not file._words:
            raise InputError(
                f"{name} has no words that can be moved: its pages are images, outlines or "
                "vertical writing. Mark the document that it was made from"
            )
        file._hold_fragile_words()
        return file

    def _hold_fragile_words(self) -> None:
        """Keep still the words whose moving would make PDFium find a space more or fewer.

        Two copies are tried, in which every gap is once at its widest and once at its narrowest.
        """
        zigzag = 1 - 2 * (np.arange(len(self._words)) % 2)
        for copy in (self.moved(zigzag), self.moved(-zigzag)):
            with parsing(self.name):
                changes = changed_characters(self.data, copy, [it.index for it in self._sheets])
            for sheet, points in zip(self._sheets, changes, strict=True):
                for x, y in (turned(*point, sheet.turns) for point in points):
                    for number, word in enumerate(sheet.words, sheet.first):
                        if word.is_near(x, y):
                            self._steps[number] = 0

    def moved(self, signs: Ints) -> bytes:
        if not self._templates:
            numbers = {glyph: at for at, word in enumerate(self._words) for glyph in word.glyphs}
            self._templates = [_Template(it, numbers) for it in self._streams]
        offsets = np.append(signs * self._steps, 0)
        with parsing(self.name):
            for template in self._templates:
                template.write(self._pdf, offsets)
            self._pdf.save(file := io.BytesIO(), fix_metadata_version=False, deterministic_id=True)
        return file.getvalue()

    def spacing_as_a_leak(self) -> Spacing:
        return _spacing([words_of(it, TO_READ)[0] for it in self._shows])

    def pages(self) -> Iterator[Page]:
        return (self._drawn(self.data, sheet) for sheet in self._sheets)

    def sample(self, copy: bytes) -> list[Gray]:
        fullest = sorted(self._sheets, key=lambda it: -len(it.words))[:_SAMPLE_PAGES]
        return [self._drawn(copy, sheet).image for sheet in fullest]

    def _drawn(self, data: bytes, sheet: _Sheet) -> Page:
        import pypdfium2

        with parsing(self.name), PDFIUM, pypdfium2.PdfDocument(data) as document:
            page = document[sheet.index]
            page.set_rotation(90 * sheet.turns)
            x0, y0, x1, y1 = page.get_bbox()
            corners = np.array([turned(x0, y0, sheet.turns), turned(x1, y1, sheet.turns)])
            (left, bottom), (right, top) = corners.min(axis=0), corners.max(axis=0)
            em = np.median([it.em for it in sheet.words])
            scale = min(EM_PIXELS / em, _LONGEST_SIDE / max(page.get_size()))
            image = image_of(page, scale)
        scales = image.shape[1] / (right - left), -image.shape[0] / (top - bottom)
        boxes = (np.array([it.box for it in sheet.words]) - (left, top) * 2) * (scales * 2)
        moving = np.flatnonzero(self._steps[sheet.first : sheet.first + len(boxes)])
        numbers = sheet.first + moving
        return Page(image, boxes[moving], numbers, self._steps[numbers] * scale)


def _encrypted(name: str) -> InputError:
    return InputError(
        f"{name} is encrypted: mark a copy without the password, and then encrypt each result"
    )


def _is_signed(pdf: Any) -> bool:
    """An empty field for a signature does not count."""
    dictionaries = (it for it in pdf.objects if isinstance(it, pikepdf.Dictionary))
    values = (value for it in dictionaries for value in (it, it.get("/V")))
    return any(isinstance(it, pikepdf.Dictionary) and "/ByteRange" in it for it in values)


class _Template:
    """A stream with a blank for each number that depends on how the words move."""

    def __init__(self, stream: Stream, numbers: dict[tuple[Show, int], int]) -> None:
        self._owner = stream.owner
        # For each blank: its number as it was, the words before and after it, and their unit.
        self._blanks: list[tuple[float, int, int, float]] = []
        self._format = b"".join(
            self._blanked(it, numbers) if isinstance(it, Show) else it.replace(b"%", b"%%")
            for it in stream.parts
        )
        # A page gets a new stream, since others may share its old one.
        self._target = self._owner if isinstance(self._owner, pikepdf.Stream) else None

    def _blanked(self, show: Show, numbers: dict[tuple[Show, int], int]) -> bytes:
        if not any((show, at) in numbers for at in range(len(show.items))):
            return show.source.replace(b"%", b"%%")
        parts, adjustment, word = [], 0.0, _STILL
        for at, item in enumerate([*show.items, None]):
            if isinstance(item, float):
                adjustment += item
                continue
            # A space goes with the word before it.
            following = numbers.get((show, at), word) if item else _STILL
            if following != word:
                self._blanks.append((adjustment, word, following, show.unit))
                parts.append(b">%.3f<")
            elif adjustment:
                parts.append(b">%.5f<" % adjustment)
            parts.append(item.code.hex().encode() if item else b"")
            adjustment, word = 0.0, following
        array = (b"<%b>" % b"".join(parts)).replace(b"<>", b"")
        return b"%b [%b]TJ" % (show.opening, array)

    def write(self, pdf: Any, offsets: Floats) -> None:
        """`offsets` holds how far each word moves, in the page's units, and then a zero."""
        if not self._blanks:
            return
        if self._target is None:
            self._target = self._owner.Contents = pdf.make_stream(b"")
        adjustments, before, after, units = np.array(self._blanks).T
        change = offsets[before.astype(int)] - offsets[after.astype(int)]
        self._target.write(self._format % tuple((adjustments + 1000 * change / units).tolist()))
