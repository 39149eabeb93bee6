"""The table of file formats: how each is named and recognised, and which function reads it.

A reader's module is imported when its format first appears.
"""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from enum import Enum, auto
from importlib import import_module
from pathlib import PurePath
from typing import Any

from countermark.errors import CountermarkError, InputError


class Kind(Enum):
    """What a format holds, which gives the signature of its reader."""

    # (name, data) -> Content
    DOCUMENT = auto()
    # (source, field) -> an iterator of `Row`, `JsonLine` or `Source`
    TABLE = auto()
    # (source, budget) -> an iterator of `Source`
    CONTAINER = auto()
    # (binary stream) -> binary stream
    COMPRESSED = auto()
    # No reader. `reader` says what to do instead.
    REFUSED = auto()


@dataclass(frozen=True, eq=False)
class Format:
    """One file format. `reader` is "module.function" within this package.

    `signature` matches the opening bytes. It overrules a file's name if the format is `binary`.
    `member` is the entry that tells this format from other ZIP or OLE files.
    """

    kind: Kind
    reader: str
    suffixes: tuple[str, ...]
    media_types: tuple[str, ...] = ()
    signature: bytes | None = None
    binary: bool = False
    member: str | None = None

    def __reduce__(self) -> tuple[Callable[[str], "Format"], tuple[str]]:
        """Formats are compared by identity, in a worker process too."""
        return format_named, (f"a{self.suffixes[0]}",)

    @property
    def read(self) -> Callable[..., Any]:
        module, _, function = self.reader.partition(".")
        reader: Callable[..., Any] = getattr(import_module(f"{__package__}.{module}"), function)
        return reader


FORMATS: list[Format] = []


def _add(kind: Kind, reader: str, suffixes: str, types: str = "", **signs: Any) -> Format:
    FORMATS.append(Format(kind, reader, tuple(suffixes.split()), tuple(types.split()), **signs))
    return FORMATS[-1]


def _binary(kind: Kind, reader: str, suffixes: str, signature: bytes, types: str = "") -> Format:
    return _add(kind, reader, suffixes, types, signature=signature, binary=True)


DOCUMENT, TABLE, CONTAINER, COMPRESSED, REFUSED = Kind

_HEADER = rb"[!-9;-~]+:.*\n(?:[ \t].*\n)*+"
# Prose may open with "From:" and "Subject:", but only a mail program writes these.
# Apple Mail puts a line with the message's length first.
_MAIL = (
    rb"(?:\d+ *\n)?(?:%b)*?(?i:(?:mime-version:\s*1|content-type:\s*\w+/|content-transfer-encoding:"
    rb"|received:\s*(?:from|by|\(qmail)\s\S*[.\d]|(?:message-id|return-path):\s*<|delivered-to:))"
    % _HEADER
)
_PICTURE = rb"\x89PNG|\xff\xd8\xff|II\*\0|MM\0\*|GIF8[79]a|RIFF[\s\S]{4}WEBP|BM[\s\S]{4}\0{4}"
_OLE = rb"\xd0\xcf\x11\xe0"

TEXT = _add(DOCUMENT, "reading.read_plain", ".txt .text", "text/plain")
MARKDOWN = _add(DOCUMENT, TEXT.reader, ".md .markdown .mdown .mkd", "text/markdown")
RST = _add(DOCUMENT, TEXT.reader, ".rst")
TEX = _add(DOCUMENT, TEXT.reader, ".tex")
HTML = _add(
    DOCUMENT,
    "html.read",
    ".html .htm .xhtml",
    "text/html application/xhtml+xml",
    signature=rb"(?is:\s*(?:<\?xml[^>]*>\s*|<!--.*?-->\s*)*+<(?:!doctype\s+html|html|head|body"
    rb"|meta|div|p|h1|article|section|span|table)[\s>])",
)
DOCX = _add(DOCUMENT, "docx.read", ".docx .docm .dotx", member="word/document.xml")
_add(DOCUMENT, "office.read_pptx", ".pptx .pptm .ppsx", member="ppt/presentation.xml")
_add(DOCUMENT, "office.read_epub", ".epub", member="META-INF/container.xml")
_add(DOCUMENT, "office.read_odf", ".odt .odp .odg .ott .fodt .fodp .fods", member="content.xml")
_binary(DOCUMENT, "office.read_rtf", ".rtf", rb"\{\\rtf", "application/rtf text/rtf")
PDF = _binary(DOCUMENT, "pdf.read", ".pdf", rb"\s*%PDF-\d", "application/pdf")
PICTURE = _binary(DOCUMENT, "images.read", ".png .jpg .jpeg .gif .tif .tiff .webp .bmp", _PICTURE)
MAIL = _add(DOCUMENT, "mail.read", ".eml .emlx .mhtml .mht", "message/rfc822", signature=_MAIL)
_add(DOCUMENT, "mail.read_outlook", ".msg", member="__properties_version1.0")

JSON_LINES = _add(TABLE, "structured.json_lines", ".jsonl .ndjson", "application/x-ndjson")
JSON = _add(
    TABLE,
    "structured.json_rows",
    ".json",
    "application/json",
    signature=rb'[\s\[]*\{\s*"|\s*\[\s*"',
)
_add(DOCUMENT, "structured.read_notebook", ".ipynb")
_add(
    TABLE,
    "structured.xml_rows",
    ".xml .rss .atom .svg",
    "application/xml text/xml application/rss+xml application/atom+xml image/svg+xml",
    signature=rb"\s*<(?:\?xml|rss|feed)\s",
)
CSV = _add(TABLE, "tables.csv_rows", ".csv", "text/csv")
TSV = _add(TABLE, CSV.reader, ".tsv", "text/tab-separated-values")
XLSX = _add(TABLE, "workbooks.excel_rows", ".xlsx .xlsm", member="xl/workbook.xml")
XLS = _add(TABLE, "workbooks.xls_rows", ".xls", member="Workbook")
ODS = _add(
    TABLE,
    "workbooks.ods_rows",
    ".ods",
    signature=rb"PK[\s\S]{28}mimetype.{0,80}\.spreadsheet",
    binary=True,
    member="content.xml",
)
PARQUET = _binary(TABLE, "tables.parquet_rows", ".parquet", rb"PAR1\x15")

MBOX = _add(
    CONTAINER,
    "mail.messages",
    ".mbox .mbx",
    "application/mbox",
    signature=rb"From (?:-|\S+ .*\d\d:\d\d).*\n" + _HEADER,
)
_binary(CONTAINER, "archives.warc_records", ".warc .wet", rb"WARC/\d\.\d+\r?\n")
ZIP = _binary(CONTAINER, "archives.zip_members", ".zip", rb"PK\x03\x04")
_binary(CONTAINER, "archives.tar_members", ".tar", rb"[\s\S]{257}ustar(?:\0|  \0)")

_binary(COMPRESSED, "unpacking.open_gzip", ".gz .tgz", rb"\x1f\x8b\x08")
_binary(COMPRESSED, "unpacking.open_bzip2", ".bz2", rb"BZh\d1AY&SY")
_binary(COMPRESSED, "unpacking.open_xz", ".xz", rb"\xfd7zXZ\0")
_binary(COMPRESSED, "unpacking.open_zstandard", ".zst .zstd", rb"\x28\xb5\x2f\xfd")

OLE = _binary(REFUSED, "save it as DOCX, PPTX or PDF", ".doc .ppt", _OLE)
_add(REFUSED, "save it as DOCX", ".pages")
_add(REFUSED, "save it as XLSX or CSV", ".numbers .xlsb", member="xl/workbook.bin")
_binary(REFUSED, "save it as PNG or JPEG", ".heic .heif .avif", rb"\0{3}[\s\S]ftyp(?:hei|mif1|avi)")
_add(REFUSED, "save it as HTML or PDF", ".webarchive")
_binary(REFUSED, "unpack it into a folder", ".7z .rar", rb"7z\xbc\xaf|Rar!\x1a")

PLAIN = (TEXT, MARKDOWN, RST, TEX)
STYLED = (HTML, DOCX)
# Formats with named columns.
COLUMNAR = (CSV, TSV, XLSX, XLS, ODS, PARQUET)

_BY_SUFFIX = {suffix: format for format in FORMATS for suffix in format.suffixes}
_BY_MEDIA_TYPE = {name: format for format in FORMATS for name in format.media_types}
_SIGNED = [format for format in FORMATS if format.signature]
# Group n + 1 is the signature of _SIGNED[n].
_SIGNATURES = re.compile(
    rb"(?:\xef\xbb\xbf)?(?:%b)"
    % b"|".join(b"(%b)" % it.signature for it in FORMATS if it.signature)
)


def suffix_of(name: str) -> str:
    return PurePath(name).suffix.lower()


def format_named(name: str) -> Format:
    """The format that a file's name gives. An unknown suffix gives plain text."""
    return _BY_SUFFIX.get(suffix_of(name), TEXT)


def declared_format(name: str, media_type: str | None = None) -> Format | None:
    """The format that a part's name or else its media type states, if either does."""
    return _BY_SUFFIX.get(suffix_of(name)) or _BY_MEDIA_TYPE.get(media_type or "")


def signed_format(opening: bytes) -> Format | None:
    """The format whose signature these opening bytes have."""
    found = _SIGNATURES.match(opening)
    return _SIGNED[found.lastindex - 1] if found and found.lastindex else None


@contextmanager
def parsing(name: str) -> Iterator[None]:
    """Turn any library's error for a bad file into an `InputError`."""
    try:
        yield
    except CountermarkError:
        raise
    except Exception:
        kind = suffix_of(name)[1:].upper() or "readable"
        raise InputError(f"{name} is damaged, locked or not a {kind} file") from None
