"""A whole file as one text, whatever its format and however many documents it holds."""

from pathlib import Path

from countermark.errors import InputError
from countermark.files.records import Record, items, joined, read
from countermark.files.unpacking import Source


def whole_text(found: list[Record], *, scans: bool) -> str:
    """All the records of one file as one text. It raises if none could be read.

    `scans` is for a reader of page marks, to whom pages without any text are worth something.
    """
    if all(it.error and not (scans and it.scan is not None) for it in found):
        raise InputError(found[0].error)
    if len(found) == 1:
        return found[0].text if found[0].scan is None else found[0].scan
    return joined(found)


def text_in(name: str, data: bytes, *, scans: bool = False) -> str:
    """The text of a file's bytes, in any format."""
    found = [read(it, None) for it in items(Source.of_bytes(name, data), None)]
    return whole_text(found, scans=scans)


def read_document(path: str | Path) -> str:
    """What `detect` should be given for a file of any format.

    The string carries the page images and the list of unread parts. The documents of a table,
    mailbox or archive are joined: `detect_file` tests each alone.
    """
    return whole_text([read(it, None) for it in items(Path(path), None)], scans=True)
