"""A PDF font's codes, widths and characters, from pdfminer.six."""

import logging
from collections.abc import Iterator
from decimal import Decimal
from statistics import median
from typing import Any, NamedTuple

import pikepdf
from pdfminer.pdffont import PDFUnicodeNotDefined
from pdfminer.pdfinterp import PDFResourceManager
from pdfminer.pdftypes import PDFStream
from pdfminer.psparser import LIT

# It warns of flaws in fonts that do not matter here.
logging.getLogger("pdfminer").addHandler(logging.NullHandler())

UNKNOWN = "\ufffd"
# The entries that widths and characters come from. The glyphs' outlines are not needed.
_ENTRIES = (
    *("Type", "Subtype", "BaseFont", "DescendantFonts", "FontDescriptor", "FontName"),
    *("Encoding", "BaseEncoding", "Differences", "ToUnicode", "CMapName"),
    *("CIDSystemInfo", "Registry", "Ordering"),
    *("FirstChar", "Widths", "MissingWidth", "W", "DW", "FontMatrix", "FontBBox"),
)
_DEPTH, _LONGEST_CODE = 6, 4


class Glyph(NamedTuple):
    """`width` is at a font size of 1. `text` is `UNKNOWN` if the font does not say."""

    code: bytes
    width: float
    text: str


def _converted(value: Any, depth: int = _DEPTH) -> Any:
    """A pikepdf object as pdfminer.six has it."""
    if isinstance(value, Decimal):
        return float(value)
    if isinstance(value, pikepdf.Name):
        return LIT(value.unparse()[1:].decode())
    if isinstance(value, pikepdf.String):
        return bytes(value)
    if not depth or not isinstance(value, pikepdf.Object):
        return value if depth else None
    if isinstance(value, pikepdf.Array):
        return [_converted(it, depth - 1) for it in value.as_list()]
    entries = {it: _converted(value[f"/{it}"], depth - 1) for it in _ENTRIES if f"/{it}" in value}
    return PDFStream(entries, value.read_bytes()) if isinstance(value, pikepdf.Stream) else entries


class Font:
    """A font for horizontal writing. `em` is the size of its type at a font size of 1."""

    def __init__(self, dictionary: Any) -> None:
        entries = _converted(dictionary)
        if "Widths" in entries:
            # pdfminer.six would rather trust its own widths for a font with a standard name.
            entries["BaseFont"] = LIT("Embedded")
        self._font: Any = PDFResourceManager().get_font(None, entries)
        if self._font.is_vertical():
            raise ValueError("vertical writing")
        self._known: dict[bytes, Glyph | None] = {}
        self.em = 1.0
        if "FontMatrix" in entries:
            # A Type 3 font has units of its own. Letters are about half an em wide.
            self.em = 2 * abs(self._font.hscale) * median(filter(None, entries["Widths"]))

    def glyphs(self, string: bytes) -> Iterator[Glyph]:
        """Their codes add up to `string`. Raises `ValueError` if it is not in the encoding."""
        start = 0
        for end in range(1, len(string) + 1):
            if (code := string[start:end]) not in self._known:
                self._known[code] = self._glyph(code)
            if glyph := self._known[code]:
                yield glyph
                start = end
            elif end - start == _LONGEST_CODE:
                break
        if start < len(string):
            raise ValueError("a code that the font lacks")

    def _glyph(self, code: bytes) -> Glyph | None:
        for cid in self._font.decode(code):
            try:
                text = self._font.to_unichr(cid)
            except PDFUnicodeNotDefined:
                text = UNKNOWN
            return Glyph(code, self._font.char_width(cid), text or UNKNOWN)
        return None
