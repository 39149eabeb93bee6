"""HTML, edited in its source: every byte outside the changed words and gaps stays as it was."""

import html
import re
from collections import Counter
from collections.abc import Callable, Iterator
from html.parser import HTMLParser
from itertools import accumulate, pairwise
from typing import Any, Literal, NamedTuple

from countermark.files.documents import HTML_BLOCKS, HTML_HIDDEN, HTML_LINES
from countermark.files.markup_limits import MAX_NODES_TO_EDIT, check_nodes, nodes_in
from countermark.files.reading import decode, encoding_of
from countermark.files.styled.file import StyledFile
from countermark.files.styled.fragments import Element, Fragment, Hold, Style, source_of

_INLINE_TAGS = (
    "a abbr b bdi bdo big cite code data del dfn em font i ins kbd mark q s samp small span strike "
    "strong sub sup time tt u var"
)
_VERBATIM_TAGS = "code h1 h2 h3 h4 h5 h6 kbd math pre samp select svg textarea tt var xmp"
_INLINE, _VERBATIM = frozenset(_INLINE_TAGS.split()), _VERBATIM_TAGS.split()
_QUOTING = ("a", "blockquote", "cite", "q")

# What does not read as it is written: a reference, or white space that a browser collapses.
_SPELLED = re.compile(r"(&#?\w+;?|[ \t\r\n]{2,}|[\t\r\n])")
_SPELLED_IN_PRE = re.compile(r"(&#?\w+;?|\r?\n)")
_COLLAPSED = re.compile(r"[ \t\r\n]+")
_DECLARES_UTF8 = re.compile(r"""\A\ufeff|(?:charset|encoding)\s*=\s*["']?utf-?8""", re.IGNORECASE)

_BEYOND_TEXT = {
    "pictures or media": r"<(?:img|svg|video|audio|canvas|iframe|object|embed)[\s/>]",
    "tables": r"<table[\s>]",
    "list numbers or bullets": r"<li[\s>]",
    "formulas": r"<math[\s>]",
    "form fields": r"<(?:input|select|textarea)[\s/>]",
    "link targets": r"""<a\s[^<>]*\bhref\s*=\s*+["']?+(?!#)""",
    "raised or lowered text": r"<su[bp][\s>]",
    "struck or hidden text": r"<(?:s|del|strike)[\s>]"
    r"|<\w[^<>]*(?:\shidden[\s=>]|display:\s*none|visibility:\s*hidden|line-through)",
}
_NOT_SHOWN = re.compile(r"<!--.*?(?:-->|\Z)|<(script|style|template)\b.*?(?:</\1|\Z)", re.I | re.S)

_Kind = Literal["start", "end", "text", "other"]


class _Token(NamedTuple):
    kind: _Kind
    tag: str
    source: str


class _Tokenizer(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self._found: list[tuple[_Kind, str, tuple[int, int]]] = [("other", "", (1, 0))]

    def tokens(self, source: str) -> list[_Token]:
        """Joined, their sources are the whole page."""
        self.feed(source)
        self.close()
        lines = [0, *accumulate(len(line) + 1 for line in source.split("\n"))]
        starts = [lines[line - 1] + column for _, _, (line, column) in self._found]
        spans = zip(self._found, pairwise([*starts, len(source)]), strict=True)
        return [_Token(kind, tag, source[start:end]) for (kind, tag, _), (start, end) in spans]

    def handle_starttag(self, tag: str, attrs: Any) -> None:
        self._found.append(("start", tag, self.getpos()))

    def handle_endtag(self, tag: str) -> None:
        self._found.append(("end", tag, self.getpos()))

    def handle_startendtag(self, tag: str, attrs: Any) -> None:
        self._found.append(("other", tag, self.getpos()))

    def handle_data(self, data: str) -> None:
        self._found.append(("text", "", self.getpos()))

    def handle_comment(self, data: str) -> None:
        self.handle_startendtag("", None)

    def handle_decl(self, decl: str) -> None:
        self.handle_comment(decl)

    handle_pi = unknown_decl = handle_comment


def _styling(tokens: list[_Token]) -> dict[int, int]:
    """Where each inline element closes, if it holds something and nests properly within a block."""
    closings: dict[int, int] = {}
    opened: list[int] = []
    for at, (kind, tag, _) in enumerate(tokens):
        if tag in HTML_BLOCKS:
            opened.clear()
        elif kind == "start" and tag in _INLINE:
            opened.append(at)
        elif kind == "end" and tag in _INLINE and opened:
            start = opened.pop()
            if tokens[start].tag != tag:
                opened.clear()
            elif at > start + 1:
                closings[start] = at
    return closings


def _fragments(tokens: list[_Token]) -> Iterator[Fragment]:
    closings, inside = _styling(tokens), Counter[str]()
    ends = set(closings.values())
    style: Style = ()
    for at, (kind, tag, source) in enumerate(tokens):
        # Old pages leave their anchors open.
        if kind in ("start", "end") and (tag != "a" or at in closings or at in ends):
            inside[tag] = max(inside[tag] + (1 if kind == "start" else -1), 0)
        if at in closings:
            style += (Element(source, tokens[closings[at]].source),)
        elif at in ends:
            style = style[:-1]
        elif any(map(inside.get, HTML_HIDDEN)):
            yield Fragment(source, "", style, pinned=True)
        elif kind == "text":
            hold = Hold.WORDS if any(map(inside.get, _QUOTING)) else Hold.NOTHING
            hold = Hold.CHARACTERS if any(map(inside.get, _VERBATIM)) else hold
            for part, text in _read(source, bool(inside["pre"])):
                yield Fragment(part, text, style, hold)
        else:
            opens_line = tag in HTML_LINES and kind != "end"
            text = "\n" if opens_line else "\n\n" if tag in HTML_BLOCKS else ""
            yield Fragment(source, text, style, pinned=True)


def _read(source: str, preformatted: bool) -> Iterator[tuple[str, str]]:
    for number, part in enumerate((_SPELLED_IN_PRE if preformatted else _SPELLED).split(source)):
        if number % 2:
            text = html.unescape(part).replace("\r\n", "\n")
            yield part, text if preformatted else _COLLAPSED.sub(" ", text)
        elif part:
            yield part, part


class WebPage(StyledFile):
    def __init__(self, name: str, data: bytes) -> None:
        # A reference or a line break takes a fragment of its own, as a tag does.
        breaks = sum(map(data.count, (b"&", b"\n", b"\t")))
        check_nodes(name, nodes_in(data) + breaks, MAX_NODES_TO_EDIT)
        source = decode(name, data)
        self._saved_as = encoding_of(data)
        self._bom = "\ufeff" * source.startswith("\ufeff")
        # Browsers look no further, and without a declaration they may guess another encoding.
        self._encoding = "utf-8" if _DECLARES_UTF8.search(source, 0, 1024) else "ascii"
        super().__init__(list(_fragments(_Tokenizer().tokens(source[len(self._bom) :]))))

    def with_source(self, change: Callable[[str], str]) -> bytes:
        return self._packed(change(source_of(self._fragments)))

    def beyond_text(self) -> list[str]:
        shown = _NOT_SHOWN.sub("", source_of(self._fragments))
        return [kind for kind, sign in _BEYOND_TEXT.items() if re.search(sign, shown, re.I)]

    def _escape(self, text: str) -> str:
        # A browser would show two spaces as one.
        source = html.escape(text, quote=False).replace("  ", "&#160; ")
        return source.encode(self._encoding, "xmlcharrefreplace").decode()

    def _packed(self, source: str) -> bytes:
        return (self._bom + source).encode(self._saved_as)
