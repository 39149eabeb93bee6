"""Finds and removes the characters of an earlier mark in places that a new mark leaves alone."""

import html
import re
from collections.abc import Mapping

from countermark.text.frozen.markup import MarkupScanner
from countermark.text.frozen.quotations import quotations

_MARKUP_SIGNS = re.compile(
    r"""^(?:[ \t>#=+*\u2022-]|[0-9]{1,9}[.)](?=[ \t]))+
    | <!-- | [`~$<>|\[\]{}"\u201c\u201d\xab\xbb]""",
    re.MULTILINE | re.VERBOSE,
)
_REPLY_LINE = re.compile(r"^ {0,3}>.*", re.MULTILINE)
_STRAIGHT_QUOTES = str.maketrans("\u201c\u201d\u2018\u2019", "\"\"''")


def without_markup(text: str) -> str:
    """Code, lists and quotations as running text, as they read once somebody copies them out."""
    return _MARKUP_SIGNS.sub("", text)


def protected_passages(text: str) -> str:
    """The code, lists, quotations and replies of a text, without their markup."""
    spans = [
        *MarkupScanner().spans(text),
        *quotations(text.translate(_STRAIGHT_QUOTES)),
        *(line.span() for line in _REPLY_LINE.finditer(text)),
    ]
    parts, done = [], 0
    for start, end in sorted(spans):
        if end > done:
            between = text[done:start]
            parts += ["\n\n" if between.strip() else between, text[max(start, done) : end]]
            done = end
    return without_markup("".join(parts))


def erased(source: str, plain: Mapping[str, str]) -> str:
    """Text, HTML or XML with each sign in `plain` replaced, also where it is a character reference.

    A sign whose replacement is empty goes only from beside white space, so no words are joined.
    """

    def replacement(found: re.Match[str]) -> str:
        new = plain.get(html.unescape(found[0]), found[0])
        start, end = found.span()
        is_padding = any(it in " \t\r\n" for it in source[max(start - 1, 0) : end + 1])
        return new if new or is_padding else found[0]

    return re.sub(rf"&#?\w+;|[{''.join(plain)}]", replacement, source) if plain else source
