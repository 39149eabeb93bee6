"""Images of the pages of a PDF or a picture, at the size that the page schemes measure."""

import io
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from functools import partial
from itertools import islice

import numpy as np

from countermark.errors import InputError, needs_extra
from countermark.files.content import Content
from countermark.files.formats import parsing
from countermark.text.extracted import Gray, Printed
from countermark.text.frozen import grid

# Every pair of pages holds the whole mark, so more would only take time.
MOST_PAGES = 16
MOST_PIXELS = 80_000_000

LONG_SIDE = round(grid.HEIGHT / grid.STEP)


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


def picture_pages(data: bytes) -> Generator[Gray]:
    with needs_extra("pages"):
        from PIL import Image, ImageOps, ImageSequence

    with Image.open(io.BytesIO(data), formats=("PNG", "JPEG", "TIFF", "WEBP", "BMP")) as file:
        for frame in islice(ImageSequence.Iterator(file), MOST_PAGES):
            if frame.width * frame.height > MOST_PIXELS:
                raise InputError(f"a page image may have {MOST_PIXELS:,} pixels at most")
            image = ImageOps.exif_transpose(frame)
            if image.has_transparency_data:
                paper = Image.new("RGBA", image.size, "white")
                image = Image.alpha_composite(paper, image.convert("RGBA"))
            if image.mode.startswith("I;16"):
                image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
            factor = max(round(max(image.size) / LONG_SIDE - 0.4), 1)
            yield shrunk(np.asarray(image.convert("L")), min(factor, *image.size))


def read(name: str, data: bytes) -> Content:
    return Content(with_pages(name, "", data, picture_pages))
