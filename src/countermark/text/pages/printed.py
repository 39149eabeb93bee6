"""The text of a PDF or a picture, which also knows how its pages look."""

import io
import threading
from collections.abc import Callable, Generator
from contextlib import closing
from functools import cached_property
from itertools import islice
from typing import Any, Self

import numpy as np

from countermark.errors import CountermarkError, needs_extra
from countermark.text.extracted import Extracted
from countermark.text.formats import parsing
from countermark.text.pages import grid
from countermark.text.pages.geometry import Gray, lines_in
from countermark.text.pages.grid import Line

# Every pair of pages holds the whole mark, so more would only take time.
MOST_PAGES = 16
MOST_PIXELS = 80_000_000

# PDFium may be used by one thread at a time, even for different files.
PDFIUM = threading.Lock()

_LONG_SIDE = round(grid.HEIGHT / grid.STEP)


def _keeping_pages(method: Any) -> Any:
    def changed(self: "Printed", *args: Any, **options: Any) -> "Printed":
        return self.of(self._name, method(self, *args, **options), self.data, self._render)

    return changed


class Printed(Extracted):
    """Detection takes it as any other text. Only a key for pages asks for `pages`.

    The methods that tidy a text keep its pages. A slice or a join is a plain string.
    """

    strip, lstrip, rstrip = map(_keeping_pages, (str.strip, str.lstrip, str.rstrip))
    lower, upper, casefold = map(_keeping_pages, (str.lower, str.upper, str.casefold))
    replace, translate = map(_keeping_pages, (str.replace, str.translate))
    removeprefix, removesuffix = map(_keeping_pages, (str.removeprefix, str.removesuffix))

    _name: str
    data: bytes
    _render: Callable[[bytes], Generator[Gray]]

    @classmethod
    def of(
        cls, name: str, text: str, data: bytes, render: Callable[[bytes], Generator[Gray]]
    ) -> Self:
        printed = cls(text)
        printed._name, printed.data, printed._render = name, data, render
        return printed

    @cached_property
    def pages(self) -> list[list[Line]]:
        with parsing(self._name), closing(self._render(self.data)) as pages:
            return list(map(lines_in, pages))


def _shrunk(page: Gray, factor: int) -> Gray:
    height, width = (side // factor * factor for side in page.shape)
    total = np.zeros((height // factor, width // factor), np.uint32)
    for row, column in np.ndindex(factor, factor):
        total += page[row:height:factor, column:width:factor]
    return (total // factor**2).astype(np.uint8)


def pdf_pages(data: bytes) -> Generator[Gray]:
    """Drawn at twice the size, so that a rescaled page loses less to whole pixels."""
    import pypdfium2

    with PDFIUM, pypdfium2.PdfDocument(data) as document:
        for page in islice(document, MOST_PAGES):
            # Sizes are rounded up, and a pixel too many would stretch the page.
            scale = (2 * _LONG_SIDE - 0.01) / max(page.get_size())
            bitmap = page.render(scale, grayscale=True, draw_annots=False)
            gray = _shrunk(bitmap.to_numpy(), 2)
            bitmap.close()
            page.close()
            yield gray


def picture_pages(data: bytes) -> Generator[Gray]:
    with needs_extra("pages"):
        from PIL import Image, ImageOps, ImageSequence

    with Image.open(io.BytesIO(data), formats=("PNG", "JPEG", "TIFF", "WEBP", "BMP")) as file:
        for frame in islice(ImageSequence.Iterator(file), MOST_PAGES):
            if frame.width * frame.height > MOST_PIXELS:
                raise CountermarkError(f"a page image may have {MOST_PIXELS:,} pixels at most")
            image = ImageOps.exif_transpose(frame)
            if image.has_transparency_data:
                paper = Image.new("RGBA", image.size, "white")
                image = Image.alpha_composite(paper, image.convert("RGBA"))
            if image.mode.startswith("I;16"):
                image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
            factor = max(round(max(image.size) / _LONG_SIDE - 0.4), 1)
            yield _shrunk(np.asarray(image.convert("L")), min(factor, *image.size))
