"""A web page or a Word file that can be saved with another text."""

import html
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from itertools import groupby

from countermark.errors import InputError
from countermark.files.markup_limits import check_text_to_edit
from countermark.files.styled.editing import edited
from countermark.files.styled.fragments import Fragment, Hold, lines_of, source_of, text_of, tidied

_TAG = re.compile(r"<(?!!--)[^<>]*>")
_PARAGRAPH_END = re.compile(r"</(?:(?:\w+:)?p|title|script)>")
_LONG_ATTRIBUTE = re.compile(r"""=(?:"([^"<>]{60,}+)"|'([^'<>]{60,}+)')""")


def text_in_markup(source: str) -> str:
    """The text, comments and long attributes of HTML or XML, whether they are shown or not."""
    attributes = [it for it in map("".join, _LONG_ATTRIBUTE.findall(source)) if " " in it]
    text = _TAG.sub("", _PARAGRAPH_END.sub("\n\n", source))
    return html.unescape("\n\n".join([text, *attributes]))


def _joined(line: list[Fragment]) -> Iterator[Fragment]:
    """An edited line with one fragment for each change of style, where it had one for each word."""
    for style, group in groupby(line, lambda it: it.style):
        alike = list(group)
        yield Fragment("".join(it.source for it in alike), text_of(alike), style)


class StyledFile(ABC):
    """A file as a row of fragments, whose `text` can be replaced while its markup stays."""

    def __init__(self, name: str, fragments: list[Fragment]) -> None:
        self._fragments = fragments
        check_text_to_edit(name, text := text_of(fragments))
        self.text = tidied(text)

    def free_text(self, within: Hold) -> str:
        """`text`, with U+FFFC in place of each fragment that a mark may not edit.

        Those have a `hold` above `within`: code and headings, and perhaps links and quotations.
        """
        parts = (
            "\ufffc" if it.hold > within and it.text.strip() else it.text for it in self._fragments
        )
        return tidied("".join(parts))

    def set_aside(self, within: Hold) -> list[str]:
        """What a mark leaves alone: the text held above `within`, and what is not shown."""
        held = (it.text if it.hold > within else "\n\n" * bool(it.text) for it in self._fragments)
        unshown = source_of(it._replace(source="") if it.text else it for it in self._fragments)
        return [tidied("".join(held)), tidied(text_in_markup(unshown))]

    @abstractmethod
    def with_source(self, change: Callable[[str], str]) -> bytes:
        """The file with `change` applied to all its markup, shown or not."""

    @abstractmethod
    def beyond_text(self) -> list[str]:
        """Names for what the file shows that `text` alone would lose or misstate."""

    def saved_with(self, text: str) -> bytes:
        """The file's bytes with a new `text`, which must have as many paragraphs as the old."""
        return self.saved_as(self._edited(text))

    @property
    def fragments(self) -> list[Fragment]:
        return self._fragments

    def saved_as(self, fragments: list[Fragment]) -> bytes:
        """The file's bytes with another row of fragments."""
        return self._packed(source_of(fragments))

    def paragraphs_if_saved_with(self, text: str) -> list[str]:
        """The paragraphs that `saved_with` would write, which may differ from those of `text`.

        It leaves out changes to held text, and to a paragraph whose number of lines would change.
        """
        return tidied(text_of(self._edited(text))).split("\n\n")

    def _edited(self, text: str) -> list[Fragment]:
        new_lines = self._lines_of(text)
        fragments = []
        for before, line in lines_of(self._fragments):
            fragments += before
            if line:
                fragments += _joined(edited(line, next(new_lines), self._escape))
        return fragments

    def _lines_of(self, text: str) -> Iterator[str]:
        olds, news = self.text.split("\n\n"), text.split("\n\n")
        if len(olds) != len(news):
            raise InputError("the mark would join or split paragraphs: mark plain text")
        for old, new in zip(olds, news, strict=True):
            lines = (new if new.count("\n") == old.count("\n") else old).split("\n")
            yield from (line for line in lines if line.strip(" "))

    @abstractmethod
    def _escape(self, text: str) -> str: ...

    @abstractmethod
    def _packed(self, source: str) -> bytes: ...
