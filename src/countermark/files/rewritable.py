"""Which files can be saved again with another text."""

from countermark.errors import InputError
from countermark.files.documents import EXTRACTORS
from countermark.files.formats import WEB_PAGES, parsing, suffix_of
from countermark.files.reading import JSON_LINES, TABLES
from countermark.files.styled.file import StyledFile


def styled_file(name: str, data: bytes) -> StyledFile | None:
    """None for plain text and Markdown."""
    suffix = suffix_of(name)
    with parsing(name):
        if suffix in WEB_PAGES:
            from countermark.files.html import WebPage

            return WebPage(name, data)
        if suffix == ".docx":
            from countermark.files.docx import WordFile

            return WordFile(name, data)
    if suffix in EXTRACTORS:
        raise InputError(f"{name} cannot be edited: mark the text, HTML or DOCX behind it")
    if suffix in (*TABLES, *JSON_LINES):
        # As one text, its column names would be changed too, and few rows would hold a whole mark.
        raise InputError(f"{name} is a table: mark each text by itself, or use protect")
    return None
