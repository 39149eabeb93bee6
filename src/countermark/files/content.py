"""What the readers return: a document's `Content` and `Embedded` files, or a table's `Row`."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

# A shorter string is a name or a label, with too few tokens to show a mark.
_PROSE_WORDS, _PROSE_CHARACTERS = 12, 24
_NEVER_SHOWN = re.compile(
    r"text/(css|dns)|font/.*|.*(javascript|ecmascript|-signature|font-\w+|pgp-keys|/wasm)"
)


class Embedded(NamedTuple):
    """A file inside a document, such as an attachment.

    Its `name` gives its format, or else its `media_type`. `charset` is a MIME or HTTP label.
    """

    name: str
    data: bytes
    media_type: str | None = None
    charset: str | None = None


@dataclass(frozen=True)
class Content:
    """The text that a person would see, the files within, and the parts that were not read.

    Each entry of `unread` names a part and says why, such as "page 3: a scan, which needs OCR".
    """

    text: str
    embedded: tuple[Embedded, ...] = ()
    unread: tuple[str, ...] = ()


class Row(NamedTuple):
    """One record of a table. `position` counts `unit`s from 1.

    `fields` is a `Content` for an element of XML, and for a bad row a string that says why. `row`
    and `sheet` are where a spreadsheet shows it. `unread` lists the columns that were not loaded.
    """

    position: int
    fields: Mapping[str, Any] | Content | str
    row: int | None = None
    sheet: str | None = None
    unit: str = "line"
    unread: tuple[str, ...] = ()


def is_prose(text: str) -> bool:
    """Whether a string has over 12 words, or is as long in a script without spaces."""
    if len(text) <= _PROSE_CHARACTERS:
        return False
    if len(text.split(maxsplit=_PROSE_WORDS)) > _PROSE_WORDS:
        return True
    return len(text.encode(errors="replace")) > 2 * max(len(text), 2 * _PROSE_CHARACTERS)


def is_shown(media_type: str) -> bool:
    """Whether a person would see such a part, unlike a style sheet, script, font or signature."""
    return not _NEVER_SHOWN.fullmatch(media_type)
