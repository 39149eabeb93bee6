"""The text of a PDF, and the images of its pages."""

import threading
from collections.abc import Generator
from itertools import islice

from countermark.errors import InputError
from countermark.files.content import Content
from countermark.files.images import LONG_SIDE, MOST_PAGES, shrunk, with_pages
from countermark.files.reading import MAX_BYTES
from countermark.text.extracted import Gray

# PDFium may be used by one thread at a time, even for different files.
PDFIUM = threading.Lock()


def read(name: str, data: bytes) -> Content:
    import pypdfium2

    pages, length = [], 0
    with PDFIUM, pypdfium2.PdfDocument(data) as document:
        for page in document:
            # PDFium puts U+0002 for the hyphen of a word that it rejoined.
            pages.append(page.get_textpage().get_text_bounded().replace("\x02", ""))
            page.close()
            if (length := length + len(pages[-1])) > MAX_BYTES:
                raise InputError(f"{name} holds over {MAX_BYTES:,} characters")
    text = "\n".join(pages).replace("\r\n", "\n").strip()
    return Content(with_pages(name, text, data, pdf_pages))


def pdf_pages(data: bytes) -> Generator[Gray]:
    """Drawn at twice the size, so that a rescaled page loses less to whole pixels."""
    import pypdfium2

    with PDFIUM, pypdfium2.PdfDocument(data) as document:
        for page in islice(document, MOST_PAGES):
            # Sizes are rounded up, and a pixel too many would stretch the page.
            scale = (2 * LONG_SIDE - 0.01) / max(page.get_size())
            bitmap = page.render(scale, grayscale=True, draw_annots=False)
            gray = shrunk(bitmap.to_numpy(), 2)
            bitmap.close()
            page.close()
            yield gray
