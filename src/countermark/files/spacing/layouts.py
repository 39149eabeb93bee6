"""The way in to this package, whose libraries are loaded only once a layout key needs them."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from countermark.errors import InputError, needs_extra
from countermark.files import formats
from countermark.files.formats import Format, parsing
from countermark.text.extracted import Gray
from countermark.text.placement import Layout, Movable, Spacing

# A leak's gaps are read from this many pages, and its pictures from this many.
# One more page is offered than a reader takes, so that it can tell when some were left.
MOST_SPACED_PAGES, MOST_DRAWN_PAGES = 200, 17
# The long side of a page of a PDF, and the most pixels of a picture, as they are read.
_PAGE_SIDE, _MOST_PIXELS = 1754, 12_000_000
_HAS_MARGIN = re.compile(rb"margin-left:\s*-?0?\.05em")


def movable(name: str, data: bytes) -> Movable:
    """A file to mark, in the format that its name gives."""
    format = formats.format_named(name)
    if format is formats.PDF:
        with needs_extra("layout"):
            from countermark.files.spacing.pdf import PdfFile

        return PdfFile.to_mark(name, data)
    if format not in formats.STYLED:
        raise InputError(f"a layout key moves the words of a PDF, DOCX or HTML file, not of {name}")
    return _flowing(name, data, format)


def _flowing(name: str, data: bytes, format: Format) -> Movable:
    from countermark.files.spacing.flowing import MovableWebPage, MovableWordFile

    with parsing(name):
        return (MovableWordFile if format is formats.DOCX else MovableWebPage)(name, data)


def layouts_of(name: str, data: bytes, format: Format) -> tuple[Layout, ...]:
    """The layout of a file that is searched, if its format has one."""
    has_one = format in (formats.PDF, formats.PICTURE, *formats.STYLED)
    return (_FileLayout(name, data, format),) if has_one else ()


@dataclass(eq=False, repr=False)
class _FileLayout(Layout):
    name: str
    data: bytes
    format: Format

    def __post_init__(self) -> None:
        self._spacings: list[Spacing | None] = []

    def may_be_moved(self) -> bool:
        if self.format not in formats.STYLED:
            return True
        if self.format is formats.HTML and not _HAS_MARGIN.search(self.data.replace(b"\0", b"")):
            return False
        spacing = self.spacing()
        return not spacing or bool(np.nan_to_num(spacing.gaps).any())

    def spacing(self) -> Spacing | None:
        if not self._spacings:
            self._spacings = [self._measured()]
        return self._spacings[0]

    def _measured(self) -> Spacing | None:
        # A file that cannot be parsed so matches no original, and the result says that.
        with suppress(InputError):
            if self.format in formats.STYLED:
                return _flowing(self.name, self.data, self.format).spacing
            if self.format is formats.PDF:
                with needs_extra("layout"):
                    from countermark.files.spacing.pdf import PdfFile

                return PdfFile(self.name, self.data, MOST_SPACED_PAGES).spacing
        return None

    def pictures(self) -> Iterator[Gray]:
        from countermark.files.images import frames, shrunk

        with needs_extra("layout"):
            from countermark.files.spacing.pdf_views import drawn_pages

        with parsing(self.name):
            if self.format is formats.PDF:
                yield from drawn_pages(self.data, MOST_DRAWN_PAGES, _PAGE_SIDE)
            elif self.format is formats.PICTURE:
                for frame in frames(self.data, MOST_DRAWN_PAGES):
                    factor = int(np.ceil((frame.size / _MOST_PIXELS) ** 0.5))
                    yield shrunk(frame, min(factor, *frame.shape))

    def recognised_spacing(self) -> Spacing | None:
        if self.format is not formats.PICTURE:
            return None
        from countermark.files.spacing.screenshots import spacing_in

        return spacing_in(next(self.pictures()))
