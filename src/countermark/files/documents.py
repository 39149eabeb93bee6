"""The text of a web page, a Word file, an e-mail or a PDF, and the pages of a PDF or a picture."""

import encodings
from codecs import BOM_UTF8
from collections.abc import Callable
from pathlib import Path
from typing import Any

from countermark.errors import CountermarkError, InputError
from countermark.files import docx, html, images, pdf
from countermark.files.formats import PICTURES, REMEDIES, WEB_PAGES, parsing, suffix_of
from countermark.files.reading import (
    decode,
    display_name,
    read_bytes,
)
from countermark.text.extracted import Extracted, Printed


class ScanError(CountermarkError):
    """Pages without text, in which only a key for pages can find anything."""

    def __init__(self, name: str, scan: Printed) -> None:
        super().__init__(f"{name} holds no text: if it is a scan, run OCR on it first")
        self.scan = scan


def _mail_text(name: str, part: Any) -> str:
    if part.is_attachment():
        return ""
    if part.is_multipart():
        texts = (text for it in part.get_payload() if (text := _mail_text(name, it)).strip())
        alternatives = part.get_content_subtype() == "alternative"
        return next(texts, "") if alternatives else "\n\n".join(texts)
    if part.get_content_type() not in ("text/plain", "text/html"):
        return ""
    # ASCII is the default, but a body that declares nothing usable is UTF-8 in practice.
    charset = part.get_content_charset("us-ascii")
    if charset == "us-ascii" or not encodings.search_function(charset):
        part.set_param("charset", "utf-8")
    body: str = part.get_content(errors="replace")
    return html.read(name, body.encode()).text if part.get_content_subtype() == "html" else body


def _mail(name: str, data: bytes) -> str:
    import email.policy

    message = email.message_from_bytes(data.removeprefix(BOM_UTF8), policy=email.policy.default)
    return _mail_text(name, message)


EXTRACTORS: dict[str, Callable[[str, bytes], str]] = {
    **dict.fromkeys(WEB_PAGES, lambda name, data: html.read(name, data).text),
    ".docx": lambda name, data: docx.read(name, data).text,
    ".eml": _mail,
    ".pdf": lambda name, data: pdf.read(name, data).text,
    **dict.fromkeys(PICTURES, lambda name, data: images.read(name, data).text),
}


def extract(name: str, data: bytes, *, scans: bool = False) -> str:
    """For a file with one of the suffixes in `EXTRACTORS`.

    `scans` is for a reader of page marks, to whom pages without any text are worth something.
    """
    with parsing(name):
        text = EXTRACTORS[suffix_of(name)](name, data)
    if isinstance(text, Printed) and not text and not scans:
        raise ScanError(name, text)
    return text if isinstance(text, Extracted) else Extracted(text)


def text_in(name: str, data: bytes, *, scans: bool = False) -> str:
    """For a file of any format."""
    if (suffix := suffix_of(name)) in REMEDIES:
        raise InputError(f"{name} is in a format that cannot be read: {REMEDIES[suffix]}")
    return extract(name, data, scans=scans) if suffix in EXTRACTORS else decode(name, data)


def read_document(path: str | Path) -> str:
    """What `detect` should be given for a file of any format, page images included."""
    return text_in(display_name(Path(path)), read_bytes(Path(path)), scans=True)
