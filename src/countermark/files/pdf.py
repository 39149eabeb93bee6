"""A PDF's text in reading order, its form fields, comments and attached files, and its pages.

What a page shows only as a picture is read by OCR. Lengths are in points.
"""

import ctypes
import threading
from collections.abc import Callable, Generator, Iterator
from functools import partial
from itertools import islice
from typing import Any

import numpy as np

from countermark.errors import InputError
from countermark.files import ocr
from countermark.files.content import Content, Embedded
from countermark.files.formats import parsing
from countermark.files.images import LONG_SIDE, MOST_PAGES, shrunk, with_pages
from countermark.files.pdf_lines import keep_if_blank, lines_of
from countermark.files.reading import MAX_BYTES
from countermark.files.reading_order import Line, in_reading_order
from countermark.text.extracted import Gray, Origin

# PDFium may be used by one thread at a time, even for different files.
PDFIUM = threading.Lock()

# Reading stops at the page that would pass one of these.
MOST_TEXT_PAGES, MOST_CHARACTERS, MOST_ON_A_PAGE = 5000, 10_000_000, 500_000

# Pictures need OCR if they fill this share of a page. Smaller ones are logos and icons.
_LEAST_PICTURE_SHARE = 0.02
# A picture is a background, or a scan with a text layer, if text covers this share of it.
_LEAST_TEXT_SHARE = 0.1
# Text that was turned into outlines takes about this many path segments a letter. They need OCR
# if they could be a word on a page with no text, or else a paragraph and most of the page's text.
_SEGMENTS_PER_LETTER, _WORD, _PARAGRAPH = 20, 3, 200
# The long side of a page that is drawn for OCR, in pixels: about 190 dpi.
_OCR_SIDE = 2200

# Left, bottom, right and top.
_Box = tuple[float, float, float, float]


def read(name: str, data: bytes) -> Content:
    """The text is `Printed`: the pages, then form fields and comments, each as a paragraph."""
    with parsing(name), PDFIUM, _opened(name, data) as document:
        reader = _Reader(document)
        text = reader.text()
    printed = with_pages(name, text, data, pdf_pages)
    printed.origin = reader.origin
    return Content(printed, (*reader.embedded,), (*reader.unread,))


def _opened(name: str, data: bytes) -> Any:
    import pypdfium2
    from pypdfium2 import raw

    try:
        return pypdfium2.PdfDocument(data)
    except pypdfium2.PdfiumError as error:
        if error.err_code in (raw.FPDF_ERR_PASSWORD, raw.FPDF_ERR_SECURITY):
            raise InputError(f"{name} is encrypted: save a copy without the password") from None
        raise


class _Reader:
    """One pass over an open document. `text` also fills `embedded`, `unread` and `origin`."""

    def __init__(self, document: Any) -> None:
        self.document = document
        self.embedded: list[Embedded] = []
        self.unread: list[str] = []
        self.origin = Origin(0)
        self._notes: dict[str, None] = {}
        self._recognizer = ocr.Recognizer()
        self._characters = self._attached_bytes = 0

    def text(self) -> str:
        from pypdfium2 import PdfiumError, raw

        if self.document.get_formtype() == raw.FORMTYPE_XFA_FULL:
            self.unread.append("the form: it is an XFA form, so print it to a new PDF")
        else:
            self.document.init_forms()
        for number in range(self.document.count_attachments()):
            self._attach(self.document.get_attachment(number))
        pages, count = [], len(self.document)
        for index in range(count):
            if index >= MOST_TEXT_PAGES or self._characters > MOST_CHARACTERS:
                self.unread.append(f"pages {index + 1}-{count}: the file is too long, so split it")
                break
            try:
                page = self.document[index]
                pages.append(self._lines(index + 1, page))
                page.close()
            except PdfiumError:
                self.unread.append(f"page {index + 1}: it is damaged")
        self.unread += self._recognizer.unread(paged=True)
        text = "\n\n".join(filter(None, [in_reading_order(pages), *self._notes])).strip()
        if not (text or self.unread or self.embedded):
            self.unread.append("the pages: neither a text layer nor OCR gave any text")
        return text

    def _lines(self, number: int, page: Any) -> list[Line]:
        from pypdfium2 import raw

        texts, pictures, segments = _objects(page)
        pictures += self._read_annotations(page)
        # PDFium would skip the text objects that hold only spaces.
        for text_object in texts:
            keep_if_blank(text_object)
        text_page = page.get_textpage()
        if (count := text_page.count_chars()) > MOST_ON_A_PAGE:
            self.unread.append(f"page {number}: it holds over {MOST_ON_A_PAGE:,} characters")
            return []
        self._characters += count
        if lines := lines_of(text_page):
            self.origin |= Origin.OCR if pictures and _is_invisible(texts) else Origin.STORED
        if not _is_garbled(text_page):
            outlined = segments / _SEGMENTS_PER_LETTER > (
                max(count, _PARAGRAPH) if lines else _WORD
            )
            least_area = _LEAST_PICTURE_SHARE * _area(page.get_bbox()) if lines else 0
            if not outlined and _bare_area(pictures, text_page) <= least_area:
                return lines
            # OCR is to see only what the text layer lacks.
            for text_object in texts:
                raw.FPDFTextObj_SetTextRenderMode(text_object, raw.FPDF_TEXTRENDERMODE_INVISIBLE)
        # The text of pictures goes below the page's own, which is in other units.
        below = max((line.y + 9 * line.height for line in lines), default=0)
        seen = self._recognizer.lines(number, partial(_drawn, page))
        if seen:
            self.origin |= Origin.OCR
        scale = max(page.get_size()) / _OCR_SIDE
        return lines + [
            Line(text, left * scale, right * scale, below + y * scale, height * scale)
            for text, left, right, y, height in seen
        ]

    def _read_annotations(self, page: Any) -> list[_Box]:
        """Keep the fields' values, the comments and their files. Gives the boxes of stamps."""
        from pypdfium2 import PdfAttachment, raw

        stamps, form = [], self.document.formenv
        for index in range(raw.FPDFPage_GetAnnotCount(page)):
            annotation = raw.FPDFPage_GetAnnot(page, index)
            kind, note = raw.FPDFAnnot_GetSubtype(annotation), ""
            if kind == raw.FPDF_ANNOT_WIDGET:
                shown = (raw.FPDF_FORMFIELD_TEXTFIELD, raw.FPDF_FORMFIELD_COMBOBOX)
                if form and raw.FPDFAnnot_GetFormFieldType(form, annotation) in shown:
                    note = _string(partial(raw.FPDFAnnot_GetFormFieldValue, form, annotation))
            elif kind not in (raw.FPDF_ANNOT_LINK, raw.FPDF_ANNOT_POPUP):
                note = _string(partial(raw.FPDFAnnot_GetStringValue, annotation, b"Contents"))
            if note.strip() and note not in self._notes and self._characters <= MOST_CHARACTERS:
                self._notes[note] = None
                self.origin |= Origin.STORED
                self._characters += len(note)
            if kind == raw.FPDF_ANNOT_STAMP or (kind == raw.FPDF_ANNOT_FREETEXT and not note):
                raw.FPDFAnnot_GetRect(annotation, box := raw.FS_RECTF())
                stamps.append((box.left, box.bottom, box.right, box.top))
            if attachment := raw.FPDFAnnot_GetFileAttachment(annotation):
                self._attach(PdfAttachment(attachment, self.document))
            raw.FPDFPage_CloseAnnot(annotation)
        return stamps

    def _attach(self, attachment: Any) -> None:
        from pypdfium2 import PdfiumError

        name = attachment.get_name() or "attachment"
        if self._attached_bytes <= MAX_BYTES:
            try:
                data = attachment.get_data()
            except PdfiumError:
                self.unread.append(f"{name}: the attached file's data is missing")
                return
            self._attached_bytes += len(data)
            if self._attached_bytes <= MAX_BYTES:
                self.embedded.append(Embedded(name, bytes(data)))
                return
        self.unread.append(f"{name}: the attached files are over {MAX_BYTES // 10**6} MB")


def _string(get: Callable[[Any, int], int]) -> str:
    """PDFium gives a string's size in bytes, and then writes it as UTF-16 with a final zero."""
    size = get(None, 0)
    buffer = (ctypes.c_ushort * (size // 2))()
    get(buffer, size)
    text = bytes(buffer)[:-2].decode("utf-16-le", "replace")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _objects(page: Any) -> tuple[list[Any], list[_Box], int]:
    """A page's text objects, the boxes of its pictures, and the number of its path segments."""
    from pypdfium2 import raw

    texts, pictures, segments = [], [], 0
    for it in page.get_objects():
        if it.type == raw.FPDF_PAGEOBJ_TEXT:
            texts.append(it.raw)
        elif it.type == raw.FPDF_PAGEOBJ_IMAGE:
            box = it.get_bounds()
            for form in _containers(it):
                box = form.get_matrix().on_rect(*box)
            pictures.append(box)
        elif it.type == raw.FPDF_PAGEOBJ_PATH:
            segments += raw.FPDFPath_CountSegments(it)
    return texts, pictures, segments


def _containers(page_object: Any) -> Iterator[Any]:
    while (page_object := page_object.container) is not None:
        yield page_object


def _area(box: _Box) -> float:
    left, bottom, right, top = box
    return max(right - left, 0) * max(top - bottom, 0)


def _bare_area(pictures: list[_Box], text_page: Any) -> float:
    """The area of the pictures that have no text layer over them."""
    if not pictures:
        return 0
    texts = np.reshape([text_page.get_rect(it) for it in range(text_page.count_rects())], (-1, 4))
    bare = 0.0
    for box in pictures:
        sides = np.minimum(texts[:, 2:], box[2:]) - np.maximum(texts[:, :2], box[:2])
        if sides.clip(0).prod(axis=1).sum() < _LEAST_TEXT_SHARE * _area(box):
            bare += _area(box)
    return bare


def _is_invisible(texts: list[Any]) -> bool:
    """Whether most text objects are not drawn, as in the layer that OCR adds to a scan."""
    from pypdfium2 import raw

    modes = list(map(raw.FPDFTextObj_GetTextRenderMode, texts))
    return 2 * modes.count(raw.FPDF_TEXTRENDERMODE_INVISIBLE) > len(modes)


def _is_garbled(text_page: Any) -> bool:
    """Whether the fonts fail to say which characters a third of the glyphs are, in a sample."""
    from pypdfium2 import raw

    sample = range(0, text_page.count_chars(), 7)
    unknown = sum(
        raw.FPDFText_HasUnicodeMapError(text_page, index) == 1
        or 0xE000 <= raw.FPDFText_GetUnicode(text_page, index) < 0xF900
        for index in sample
    )
    return 3 * unknown > len(sample)


def _drawn(page: Any) -> Gray:
    bitmap = page.render(_OCR_SIDE / max(page.get_size()), grayscale=True, may_draw_forms=False)
    gray: Gray = bitmap.to_numpy().copy()
    bitmap.close()
    return gray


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
