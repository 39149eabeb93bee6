"""What a reader finds in one file of a document format."""

from dataclasses import dataclass
from typing import NamedTuple


class Embedded(NamedTuple):
    """A file inside a document, such as an attachment. Its `name` gives its format."""

    name: str
    data: bytes


@dataclass(frozen=True)
class Content:
    """The text that a person would see, the files within, and the parts that were not read.

    Each entry of `unread` names a part and says why, such as "page 3: a scan, which needs OCR".
    """

    text: str
    embedded: tuple[Embedded, ...] = ()
    unread: tuple[str, ...] = ()
