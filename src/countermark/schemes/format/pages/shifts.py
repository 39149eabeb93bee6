"""Line-shift and word-shift coding (Brassil et al., 1995), carrying the fountain code."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise, product

from pydantic import Field

from countermark.errors import CapacityError, KeyringError
from countermark.schemes.base import Scheme, TextDetector
from countermark.schemes.format import carriers
from countermark.schemes.format.carriers import Carrier
from countermark.schemes.format.pages.geometry import drops_in, lines_in
from countermark.schemes.format.pages.typesetting import Page, TypesetLine, laid_out, pdf_of
from countermark.schemes.interfaces import (
    Editor,
    Finding,
    Issued,
    KeyMaterial,
    SchemeDetector,
    Stage,
)
from countermark.schemes.payload import Payload
from countermark.stats.corrections import best_of
from countermark.text.document import Document
from countermark.text.extracted import Printed
from countermark.text.frozen.grid import Line
from countermark.text.normalize import View

# The code starts again after this many pages.
_CYCLE = 2
# Points by which a word moves: a pixel at 120 dpi.
_WORD_SHIFT = 0.6

# A row, and the number of a word in it.
Place = tuple[int, int]


class PageScheme(Scheme):
    """The template for a scheme that typesets a text as a PDF, and reads the pages' images."""

    stage = Stage.PAGES

    @property
    def layer_names(self) -> tuple[str, ...]:
        return ("layout",)

    def build_detector(self, key: KeyMaterial, issued: Issued) -> SchemeDetector:
        return _PageDetector("layout", partial(self.read, key.keys[-1]), self.could_hold_mark)

    def build_editor(self, key: KeyMaterial, payload: Payload | None) -> Editor:
        return _PageEditor(self, key, payload)

    @property
    @abstractmethod
    def _width(self) -> int:
        """The bits in each place."""

    @abstractmethod
    def _places(self, page: Page) -> Iterator[tuple[TypesetLine, int]]:
        """Each carrier of a page to be drawn, as its line and the number of its word."""

    @abstractmethod
    def _write(self, row: TypesetLine, word: int, value: int) -> None:
        """Shift a line or a word so that it holds `value`."""

    @abstractmethod
    def _seen(self, lines: Sequence[Line]) -> dict[Place, int]:
        """The value of each carrier in the measured lines of a page."""

    def capacity(self, text: str) -> int:
        return self._capacity(laid_out(text))

    def bits_needed(self, payload: Payload | None) -> int:
        return carriers.bits_needed(payload)

    def typeset(self, key: bytes, text: str, payload: Payload | None) -> bytes:
        """The marked PDF."""
        pages = laid_out(text)
        if (available := self._capacity(pages)) < (needed := self.bits_needed(payload)):
            raise CapacityError(needed, available)
        for number, page in enumerate(pages):
            places = list(self._places(page))
            blank = [self._carrier(number, (row.number, word)) for row, word in places]
            for place, value in zip(places, carriers.wanted(key, blank, payload), strict=True):
                self._write(*place, value)
        return pdf_of(pages)

    def could_hold_mark(self, text: str) -> bool:
        # A plain string may be a marked PDF's text without its pages, so it is never cleared.
        if not isinstance(text, Printed):
            return False
        return sum(
            map(len, map(self._seen, text.pages(lines_in)))
        ) * self._width >= self.bits_needed(None)

    def read(self, key: bytes, text: str) -> list[Finding]:
        """One finding for each payload. An image has no offsets, so its span is the whole text."""
        seen = list(map(self._seen, text.pages(lines_in))) if isinstance(text, Printed) else []
        # A page does not show whether it was even or odd, so both are tried.
        trials = list(product(range(0, len(seen), _CYCLE), range(_CYCLE)))
        findings = []
        for first, phase in trials:
            pages = enumerate(seen[first : first + _CYCLE], phase)
            held = [self._carrier(number, *it) for number, page in pages for it in page.items()]
            findings += carriers.read(key, held)
        best: dict[Payload | None, Finding] = {}
        for found in sorted(findings, key=lambda found: -found.log_p):
            best[found.payload] = replace(found.corrected(best_of(len(trials))), end=len(text))
        return sorted(best.values(), key=lambda found: found.log_p)

    def _capacity(self, pages: Sequence[Page]) -> int:
        return self._width * sum(len(list(self._places(page))) for page in pages[:_CYCLE])

    def _carrier(self, page: int, place: Place, value: int = 0) -> Carrier:
        return Carrier(f"{page % _CYCLE} {place[0]} {place[1]}", self._width, value)


class _PageDetector(TextDetector):
    def _view(self, document: Document) -> View:
        # The page images come with the text, and a repaired copy would lack them.
        return View(document.text)


@dataclass(frozen=True, repr=False)
class _PageEditor(Editor):
    scheme: PageScheme
    key: KeyMaterial
    payload: Payload | None

    def capacity(self, text: str) -> int:
        return self.scheme.capacity(text)

    def bits_needed(self) -> int:
        return self.scheme.bits_needed(self.payload)

    def stream(self, chunks: Iterable[str]) -> Iterator[str]:
        key = f"key {self.key.name!r} ({self.scheme.name})"
        raise KeyringError(f"{key} makes a PDF, and no text: mark a file with it")

    def typeset(self, text: str) -> bytes:
        return self.scheme.typeset(self.key.keys[-1], text, self.payload)


class LineShift(PageScheme):
    """Line-shift coding (Brassil et al., 1995): a line moves towards or from the one above."""

    name = "line-shift"

    # The bits in each line. One bit takes twice the text, and survives coarser images.
    bits: int = Field(2, ge=1, le=2)

    @property
    def _width(self) -> int:
        return self.bits

    @property
    def _drops(self) -> tuple[int, ...]:
        """The drop, in grid steps, for each value. It is a Gray code."""
        return (-2, 1) if self.bits == 1 else (-2, -1, 1, 0)

    def _places(self, page: Page) -> Iterator[tuple[TypesetLine, int]]:
        return ((row, 0) for row in page[1:])

    def _write(self, row: TypesetLine, word: int, value: int) -> None:
        row.drop = self._drops[value]

    def _seen(self, lines: Sequence[Line]) -> dict[Place, int]:
        values = drops_in(lines, self._drops)
        return {(line.row, 0): value for line, value in zip(lines[1:], values, strict=True)}


class WordShift(PageScheme):
    """Word-shift coding (Brassil et al., 1995): every second word moves left or right."""

    name = "word-shift"

    @property
    def _width(self) -> int:
        return 1

    def _places(self, page: Page) -> Iterator[tuple[TypesetLine, int]]:
        return ((row, word) for row in page for word in range(1, len(row.words) - 1, 2))

    def _write(self, row: TypesetLine, word: int, value: int) -> None:
        row.lefts[word] += _WORD_SHIFT if value else -_WORD_SHIFT

    def _seen(self, lines: Sequence[Line]) -> dict[Place, int]:
        return {
            (line.row, word): int(before > after)
            for line in lines
            for word, (before, after) in enumerate(pairwise(line.gaps), 1)
            if word % 2
        }
