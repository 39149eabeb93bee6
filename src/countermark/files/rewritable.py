"""Which files can be saved again with another text."""

from countermark.errors import InputError
from countermark.files import formats
from countermark.files.formats import parsing
from countermark.files.styled.file import StyledFile


def styled_file(name: str, data: bytes) -> StyledFile | None:
    """None for plain text and Markdown."""
    format = formats.format_named(name)
    with parsing(name):
        if format is formats.HTML:
            from countermark.files.html import WebPage

            return WebPage(name, data)
        if format is formats.DOCX:
            from countermark.files.docx import WordFile

            return WordFile(name, data)
    if format.kind is formats.REFUSED:
        raise InputError(f"{name} is in a format that cannot be read: {format.reader}")
    if format is formats.PDF:
        raise InputError(
            f"{name} cannot be edited: use a layout key, or mark the text, HTML or DOCX behind it"
        )
    if format.kind is not formats.TABLE and format not in formats.PLAIN:
        raise InputError(f"{name} cannot be edited: mark the text, HTML or DOCX behind it")
    if format in (*formats.COLUMNAR, formats.JSON_LINES):
        # As one text, its column names would be changed too, and few rows would hold a whole mark.
        raise InputError(f"{name} is a table: mark each text by itself, or use protect")
    return None
