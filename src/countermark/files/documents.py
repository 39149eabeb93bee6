"""The text of a web page, a Word file, an e-mail or a PDF, and the pages of a PDF or a picture."""

import encodings
import re
from codecs import BOM_UTF8
from collections import defaultdict
from collections.abc import Callable
from itertools import islice
from pathlib import Path
from typing import Any

from countermark.errors import CountermarkError, InputError
from countermark.files import images, pdf
from countermark.files.formats import PICTURES, REMEDIES, WEB_PAGES, parsing, suffix_of
from countermark.files.markup_limits import MAX_NODES, check_nodes, checked_word_file, nodes_in
from countermark.files.reading import (
    decode,
    display_name,
    read_bytes,
)
from countermark.text.extracted import Extracted, Printed

HTML_HIDDEN = ("title", "script", "style", "template")
HTML_LINES = ("br", "li")
_BLOCKS = (
    "address article aside blockquote dd div dt figcaption footer h1 h2 h3 h4 h5 h6 header main "
    "nav ol p pre section table td th tr ul"
)
HTML_BLOCKS = frozenset(_BLOCKS.split())
# A browser shows what follows these, where lxml would stop reading.
_PAGE_END = re.compile(rb"</(?:body|html)\b[^<>]*>", re.IGNORECASE)

WORD = "{http://schemas.openxmlformats.org/wordprocessingml/2006/main}"
# The children of a run that read as characters.
WORD_SIGNS = ("br", "cr", "noBreakHyphen", "ptab", "tab")
_ALTERNATIVES = "{http://schemas.openxmlformats.org/markup-compatibility/2006}"


class ScanError(CountermarkError):
    """Pages without text, in which only a key for pages can find anything."""

    def __init__(self, name: str, scan: Printed) -> None:
        super().__init__(f"{name} holds no text: if it is a scan, run OCR on it first")
        self.scan = scan


def tidied(text: str) -> str:
    return re.sub(r"\n{3,}", "\n\n", text.replace(" \n", "\n").replace("\n ", "\n")).strip("\n ")


def _html(name: str, data: bytes) -> str:
    from lxml import etree, html

    # As bytes, which an XHTML declaration demands. Without huge_tree, long pages are cut short.
    parser = html.HTMLParser(encoding="utf-8", remove_comments=True, huge_tree=True)
    source = decode(name, data).removeprefix("\ufeff").encode()
    check_nodes(name, nodes_in(source), MAX_NODES)
    page = etree.fromstring(_PAGE_END.sub(b"", source) or b" ", parser)
    if page is None:
        return ""
    etree.strip_elements(page, *HTML_HIDDEN, with_tail=False)
    preformatted = {element for block in page.iter("pre") for element in block.iter()}
    breaks = dict.fromkeys(HTML_BLOCKS, "\n\n")
    parts = []
    for event, element in etree.iterwalk(page, events=("start", "end")):
        opening = event == "start"
        text = (element.text if opening else element.tail) or ""
        if (element if opening else element.getparent()) not in preformatted:
            # Only the white space that a browser collapses: other spaces may carry a mark.
            text = re.sub(r"[ \t\r\n]+", " ", text)
        parts += [
            "\n" if opening and element.tag in HTML_LINES else breaks.get(element.tag, ""),
            text,
        ]
    return tidied("".join(parts))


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
    return _html(name, body.encode()) if part.get_content_subtype() == "html" else body


def _mail(name: str, data: bytes) -> str:
    import email.policy

    message = email.message_from_bytes(data.removeprefix(BOM_UTF8), policy=email.policy.default)
    return _mail_text(name, message)


def _paragraphs(root: Any) -> list[str]:
    """With tracked changes accepted, and each text box after the paragraph that it hangs on."""
    from lxml import etree

    # Word writes a text box twice, and an emoji only in the form for older versions.
    for fallback in list(root.iter(_ALTERNATIVES + "Fallback")):
        if fallback.find(f".//{WORD}t") is not None:
            etree.strip_elements(fallback.getparent(), _ALTERNATIVES + "Choice")
    # A paragraph's tab stops have the name of a tab.
    etree.strip_elements(root, WORD + "del", WORD + "moveFrom", WORD + "pPr")
    # Paragraph.text would leave out fields and tracked insertions.
    parts: dict[Any, list[str]] = defaultdict(list)
    for element in root.iter(*(WORD + name for name in ("t", *WORD_SIGNS))):
        for paragraph in islice(element.iterancestors(WORD + "p"), 1):
            parts[paragraph].append(str(element))
    return ["".join(parts[it]) for it in root.iter(WORD + "p") if it in parts]


def _docx(name: str, data: bytes) -> str:
    """The body, then its notes. Comments are left out, since others wrote them."""
    import docx
    from docx.opc.constants import RELATIONSHIP_TYPE
    from docx.oxml.parser import parse_xml

    document = docx.Document(checked_word_file(name, data))
    roots = [document.element] + [
        parse_xml(link.target_part.blob)
        for kind in (RELATIONSHIP_TYPE.FOOTNOTES, RELATIONSHIP_TYPE.ENDNOTES)
        for link in document.part.rels.values()
        if link.reltype == kind
    ]
    return tidied("\n\n".join(text for root in roots for text in _paragraphs(root)))


EXTRACTORS: dict[str, Callable[[str, bytes], str]] = {
    **dict.fromkeys(WEB_PAGES, _html),
    ".docx": _docx,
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
