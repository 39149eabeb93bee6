"""Subclasses of `str` for a file's text, which also carry its skipped parts, layout and pages.

Detection takes any string, and uses these extras where it finds them.
"""

from collections.abc import Callable, Iterable
from enum import Flag, auto
from typing import TYPE_CHECKING, Any, Self, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from countermark.text.placement import Layout

# The image of a page, from 0 for black to 255 for white.
Gray = NDArray[np.uint8]
Measure = TypeVar("Measure")


class Origin(Flag):
    """Where a text came from: characters that the file stores, OCR of its pictures, or both."""

    STORED = auto()
    OCR = auto()


class FileText(str):
    """The text of a file. `unread` names the file's parts that were skipped, and says why."""

    unread: tuple[str, ...] = ()
    origin = Origin.STORED
    # Where the words stand in the file and in the files within it. The `layout` scheme reads this.
    layouts: tuple["Layout", ...] = ()


def with_unread(text: str, unread: tuple[str, ...]) -> str:
    """`text`, also listing these parts as skipped. A `FileText` is changed in place."""
    if unread:
        text = text if isinstance(text, FileText) else FileText(text)
        text.unread += unread
    return text


class Extracted(FileText):
    """Text from a format that may have changed its spacing.

    A character mark's seal is a keyed check of the whole text, and a result is `intact` if it
    holds. Here it may fail though nobody edited the text, so `intact` is then None, and not False.

    After `body_end`, if set, come the parts that no seal covers, such as a Word file's footer.
    """

    body_end: int | None = None


def _keeping_pages(method: Any) -> Any:
    def changed(self: "Printed", *args: Any, **options: Any) -> "Printed":
        return self.with_text(method(self, *args, **options))

    return changed


class Printed(Extracted):
    """The text of a PDF or a picture, with page images for the line-shift and word-shift marks.

    The methods that tidy a text keep its pages. A slice or a join is a plain string.
    """

    strip, lstrip, rstrip = map(_keeping_pages, (str.strip, str.lstrip, str.rstrip))
    lower, upper, casefold = map(_keeping_pages, (str.lower, str.upper, str.casefold))
    replace, translate = map(_keeping_pages, (str.replace, str.translate))
    removeprefix, removesuffix = map(_keeping_pages, (str.removeprefix, str.removesuffix))

    data: bytes
    _images: Callable[[bytes], Iterable[Gray]]
    _measured: dict[object, list[Any]]

    @classmethod
    def of(cls, text: str, data: bytes, images: Callable[[bytes], Iterable[Gray]]) -> Self:
        """`images` draws the pages of the file's `data`, when they are first asked for."""
        printed = cls(text)
        printed.data, printed._images, printed._measured = data, images, {}
        return printed

    def with_text(self, text: str) -> Self:
        """Another text with the same pages, origin and unread parts."""
        printed = self.of(text, self.data, self._images)
        printed.unread, printed.origin, printed.layouts = self.unread, self.origin, self.layouts
        return printed

    def pages(self, measure: Callable[[Gray], Measure]) -> list[Measure]:
        """What `measure` makes of each page's image. The results are kept, and the images not."""
        if measure not in self._measured:
            self._measured[measure] = list(map(measure, self._images(self.data)))
        return cast(list[Measure], self._measured[measure])
