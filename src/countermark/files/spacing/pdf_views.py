"""A PDF as PDFium shows it, which is as Chrome and Edge do: its pages, and its extracted words."""

import re
from collections.abc import Iterator
from difflib import SequenceMatcher
from typing import Any

import cv2
import numpy as np
import pypdfium2

from countermark.files.pdf import PDFIUM
from countermark.text.extracted import Gray


def image_of(page: Any, scale: float) -> Gray:
    """A PDFium page, which is then closed. `scale` is in pixels to the point."""
    # Only in colour does PDFium place glyphs more finely than to a whole pixel.
    bitmap = page.render(2 * scale, draw_annots=False, may_draw_forms=False)
    gray = cv2.cvtColor(bitmap.to_numpy(), cv2.COLOR_BGR2GRAY)
    size = max(bitmap.width // 2, 1), max(bitmap.height // 2, 1)
    bitmap.close()
    page.close()
    return np.asarray(cv2.resize(gray, size, interpolation=cv2.INTER_AREA), np.uint8)


def drawn_pages(data: bytes, most: int, side: int) -> Iterator[Gray]:
    """The first pages, each `side` pixels long. PDFium is free while the caller looks at one."""
    for index in range(most):
        with PDFIUM, pypdfium2.PdfDocument(data) as document:
            if index == len(document):
                return
            page = document[index]
            image = image_of(page, side / max(page.get_size()))
        yield image


def changed_characters(old: bytes, new: bytes, pages: list[int]) -> list[list[tuple[float, float]]]:
    """For each page, the middles of the characters in `old` around which `new` reads otherwise."""
    changes = []
    with PDFIUM, pypdfium2.PdfDocument(old) as before, pypdfium2.PdfDocument(new) as after:
        for index in pages:
            pair = before[index], after[index]
            texts = [it.get_textpage() for it in pair]
            places = _changes(*(it.get_text_range() for it in texts))
            count = texts[0].count_chars()
            boxes = (texts[0].get_charbox(at) for at in places if at < count)
            changes.append([((x0 + x1) / 2, (y0 + y1) / 2) for x0, y0, x1, y1 in boxes])
            for page in pair:
                page.close()
    return changes


def _changes(old: str, new: str) -> Iterator[int]:
    """The offsets in `old` of the words that `new` has otherwise."""
    if old.split() != new.split():
        words = list(re.finditer(r"\S+", old))
        matcher = SequenceMatcher(None, [it[0] for it in words], new.split())
        for kind, first, end, _, _ in matcher.get_opcodes():
            for word in words[first:end] if kind != "equal" else ():
                yield from range(*word.span())
