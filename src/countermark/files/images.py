"""Screenshots and scans: their text by OCR, and the page images that the page schemes measure."""

import io
import warnings
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from functools import partial
from typing import Any

import numpy as np

from countermark.errors import InputError, needs_extra
from countermark.files import ocr
from countermark.files.content import Content
from countermark.files.formats import parsing
from countermark.files.reading_order import in_reading_order
from countermark.text.extracted import Gray, Origin, Printed
from countermark.text.frozen import grid

# Every pair of pages holds the whole mark, so more would only take time.
MOST_PAGES = 16
MOST_PIXELS = 80_000_000
_FORMATS = ("PNG", "JPEG", "TIFF", "WEBP", "BMP", "GIF")

LONG_SIDE = round(grid.HEIGHT / grid.STEP)


def read(name: str, data: bytes) -> Content:
    """The text is `Printed`. If it is empty, `unread` says why."""
    obstacle = ocr.obstacle()
    text, unread = ("", (f"the picture: {obstacle}",)) if obstacle else _by_ocr(name, data)
    printed = with_pages(name, text, data, picture_pages)
    printed.origin = Origin.OCR
    return Content(printed, unread=unread)


def _by_ocr(name: str, data: bytes) -> tuple[str, tuple[str, ...]]:
    recognizer = ocr.Recognizer()
    with parsing(name), _opened(data) as file:
        # Only a TIFF's frames are pages. A camera's JPEG may have a preview for a second frame.
        count = file.n_frames if file.format == "TIFF" else 1
        is_animation = file.format not in ("TIFF", "MPO") and getattr(file, "is_animated", False)
        pages = [recognizer.lines(at + 1, partial(_gray, file, at)) for at in range(count)]
    text, unread = in_reading_order(pages), recognizer.unread(paged=count > 1)
    if not (text or unread):
        unread = ("the picture: OCR found no text in it",)
    return text, unread + ("the animation: only its first frame was read",) * is_animation


def with_pages(
    name: str, text: str, data: bytes, render: Callable[[bytes], Generator[Gray]]
) -> Printed:
    """The text of the file `name`, with the page images that `render` draws from its data."""
    return Printed.of(text, data, partial(_images, name, render))


def _images(name: str, render: Callable[[bytes], Generator[Gray]], data: bytes) -> Iterator[Gray]:
    with parsing(name), closing(render(data)) as pages:
        yield from pages


def shrunk(page: Gray, factor: int) -> Gray:
    height, width = (side // factor * factor for side in page.shape)
    total = np.zeros((height // factor, width // factor), np.uint32)
    for row, column in np.ndindex(factor, factor):
        total += page[row:height:factor, column:width:factor]
    return (total // factor**2).astype(np.uint8)


def frames(data: bytes, most: int = MOST_PAGES) -> Generator[Gray]:
    """The first `most` frames."""
    with _opened(data) as file:
        for frame in range(min(getattr(file, "n_frames", 1), most)):
            yield _gray(file, frame)


def picture_pages(data: bytes) -> Generator[Gray]:
    """The frames at about the size that the page schemes measure."""
    for page in frames(data):
        factor = max(round(max(page.shape) / LONG_SIDE - 0.4), 1)
        yield shrunk(page, min(factor, *page.shape))


def _opened(data: bytes) -> Any:
    with needs_extra("pages"):
        from PIL import Image

    # Pillow warns of a large picture, and refuses a larger one. Both are over our limit.
    with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
        try:
            return Image.open(io.BytesIO(data), formats=_FORMATS)
        except Image.DecompressionBombError:
            raise _too_large() from None


def _too_large() -> InputError:
    return InputError(f"a page image may have {MOST_PIXELS:,} pixels at most")


def _gray(file: Any, frame: int) -> Gray:
    """One frame, upright, with white paper behind what is transparent."""
    from PIL import Image, ImageOps

    file.seek(frame)
    if file.width * file.height > MOST_PIXELS:
        raise _too_large()
    image = ImageOps.exif_transpose(file)
    if image.has_transparency_data:
        paper = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(paper, image.convert("RGBA"))
    if image.mode.startswith("I;16"):
        return np.asarray(np.asarray(image) >> 8, np.uint8)
    return np.asarray(image.convert("L"))
