"""Web pages, read as a browser shows them and edited in their source.

A page is cut into tags and text by the WHATWG tokenizer, whose offsets let an edit leave all other
bytes as they were. Text is read in the order of the source, and text that CSS hides is read too.
"""

import html
import json
import re
from base64 import b64decode
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from typing import Literal, NamedTuple
from urllib.parse import unquote

from countermark.errors import InputError
from countermark.files.content import Content, Embedded, is_prose
from countermark.files.markup_limits import MAX_NODES, MAX_NODES_TO_EDIT, check_nodes, nodes_in
from countermark.files.office_package import Gathering
from countermark.files.structured import strings
from countermark.files.styled.file import StyledFile
from countermark.files.styled.fragments import Element, Fragment, Hold, Style, source_of, text_of


def _tags(names: str) -> frozenset[str]:
    return frozenset(names.split())


_HIDDEN = _tags("iframe noembed noframes script style template title")
_LINES = _tags("br li option")
_BLOCKS = _tags(
    "address article aside blockquote button caption center dd details dialog dir div dl dt "
    "fieldset figcaption figure footer form h1 h2 h3 h4 h5 h6 header hgroup hr legend listing main "
    "menu nav ol p plaintext pre search section select summary table td text textarea th tr ul xmp"
)
_INLINE = _tags(
    "a abbr b bdi bdo big cite code data del dfn em font i ins kbd mark q s samp small span strike "
    "strong sub sup time tt u var"
)
_PREFORMATTED = _tags("listing plaintext pre textarea xmp")
_VERBATIM = _PREFORMATTED | _tags("code h1 h2 h3 h4 h5 h6 kbd math samp select svg tt var")
_QUOTING = _tags("a blockquote cite q")
_WATCHED = _HIDDEN | _VERBATIM | _QUOTING
_PICTURED = _tags("audio canvas embed iframe image img input object svg video")
_FETCHING = _tags("embed frame iframe img object script")
_INPUTS_WITHOUT_TEXT = _tags("checkbox color file hidden image password radio range")

# What does not read as it is written: a reference, white space that a browser collapses, and
# what it drops.
_DROPPED = r"\0|</>|<!\[CDATA\[|\]\]>"
_NOT_LITERAL = re.compile(rf"(&#?\w+;?|[ \t\r\n\f]{{2,}}|[\t\r\n\f]|{_DROPPED})")
_NOT_LITERAL_IN_PRE = re.compile(rf"(&#?\w+;?|\r\n?|\n|{_DROPPED})")
_OWN_FRAGMENT = re.compile(r"(?:\r\n?|[\n\t\f]) *| {2,}|[&\]\0]")
_COLLAPSED = re.compile(r"[ \t\r\n\f]+")
_CDATA = re.compile(r"<!\[CDATA\[.*?(?:\]\]>|\Z)", re.S)
# In HTML such a tag would hide the rest of the page, but its writer meant XHTML's empty element.
_CLOSED_RAW_TEXT = re.compile(r"<\w(?=(?:cript|tyle|itle|extarea|frame|oscript)\b[^<>]*/>)", re.I)
_SCRIPT_TAG = re.compile("</?script", re.I)
_DATA_PICTURE = re.compile(r"data:image/(\w+)[^,]*;base64,", re.I)
_XML_ENCODING = re.compile(rb"""<\?xml[^<>]*encoding=["']([\w.:-]+)""")
_DECLARES_UTF8 = re.compile(r"""(?:charset|encoding)\s*=\s*["']?utf-?8""", re.IGNORECASE)
# CSS is ignored on a page with more tags, or more rules x tags, which bound its memory and time.
_MAX_STYLED_TAGS, _MAX_CASCADE = 200_000, 200_000_000
# A tree repeats such unclosed tags in every later paragraph, so for CSS they get other names.
_FORMATTING = re.compile(
    r"(</?)(?=(?:[abisu]|big|code|em|font|nobr|small|strike|strong|tt)[\s/>])\w", re.I
)
# A long text is read in blocks, which end where no reference or run of white space is cut.
_TEXT_BLOCK = re.compile(r".{1,65536}[^\s&<\0]*\s*", re.S)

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


def _decoded(name: str, data: bytes, charset: str | None) -> tuple[str, str]:
    """The source without its byte-order mark, and the name of its encoding.

    The order is a browser's, but that valid UTF-8 outranks any label: a page that was converted
    often keeps its old one.
    """
    from turbohtml.detect import detect

    source = None
    # ASCII with escapes may be ISO-2022-JP, and with NULs it may be UTF-16.
    if not data.isascii() or not (b"\x1b" in data or b"\0" in data):
        with suppress(UnicodeDecodeError):
            source, encoding = data.decode(), "utf-8"
    if source is None:
        if not charset and (declared := _XML_ENCODING.match(data)):
            charset = declared[1].decode()
        sniffed = detect(data)
        labels = [None if sniffed.bom else charset, sniffed.encoding, "utf-8"]
        for encoding in filter(None, labels):
            with suppress(LookupError, ValueError):
                source = data.decode(f"whatwg-{encoding}")
                break
    if source is None or "\0" in source[:1024]:
        raise InputError(f"{name} is binary, and not a web page")
    return source.removeprefix("\ufeff"), encoding


class _Token(NamedTuple):
    """A tag, a comment or the text between them, with its span in the source."""

    kind: Literal["start", "end", "text", "other"]
    tag: str
    start: int
    end: int


def _tokens(source: str, xhtml: bool, offset: int = 0) -> Iterator[_Token]:
    """The tags, comments and texts of `source`, which starts at `offset` of the page."""
    from turbohtml import TokenType, tokenize

    # The tokenizer sees a copy of equal length, on one line, so that a column is an offset.
    copy = _CLOSED_RAW_TEXT.sub("<x", source).replace("\r", " ").replace("\n", " ")
    copy = _CDATA.sub(lambda it: "x" * len(it[0]), copy) if xhtml else copy
    at, before = 0, ""
    for token in tokenize(copy.replace("\ufeff", "x"), capture_source=True):
        if (kind := token.type) == TokenType.TEXT:
            continue
        start, tag = token.col, token.tag or ""
        if before == "noscript" and not offset:
            # The tokenizer takes this for raw text, but a browser without scripts shows it.
            yield from _tokens(source[at:start], xhtml, at)
        elif at < start:
            yield _Token("text", "", offset + at, offset + start)
        at, before = start + len(token.source or ""), ""
        if kind == TokenType.END_TAG:
            yield _Token("end", tag, offset + start, offset + at)
        elif kind == TokenType.START_TAG and not token.self_closing:
            # A declarative shadow root is shown, unlike other templates.
            before = "slot" if tag == "template" and token.attr("shadowrootmode") else tag
            yield _Token("start", before, offset + start, offset + at)
        else:
            yield _Token("other", tag, offset + start, offset + at)
    if at < len(source):
        yield _Token("text", "", offset + at, offset + len(source))


def _attributes(tag: str) -> dict[str, str]:
    from turbohtml import tokenize

    return dict(next(tokenize(tag)).attrs or ())


def _keeping_white_space(source: str) -> set[int]:
    """The offsets of the tags after which the page's own CSS keeps white space, as in `pre`."""
    tags, rules = source.count("<"), source.count("{")
    if "white-space" not in source or tags > _MAX_STYLED_TAGS or tags * rules > _MAX_CASCADE:
        return set()
    from turbohtml import parse
    from turbohtml.cssom import computed_style

    keeping, offsets = set[object](), set()
    page = parse(_FORMATTING.sub(r"\1z", source).replace("\r", " "), source_locations=True)
    for element in page.iter_elements():
        if (computed_style(element).get("white-space") or "").startswith(("pre", "break-spaces")):
            keeping.add(element)
            if element.source_location:
                offsets.add(element.source_location.start_tag.start_offset)
        if element.parent in keeping and (place := element.source_location):
            offsets.add((place.end_tag or place.start_tag).start_offset)
    return offsets


def _inline_closings(tokens: list[_Token]) -> dict[int, int]:
    """The index of each inline element's end tag, by that of its start tag.

    Elements that are empty, or do not nest properly within a block, are left out.
    """
    closings: dict[int, int] = {}
    opened: list[int] = []
    for at, (kind, tag, _, _) in enumerate(tokens):
        if tag in _BLOCKS:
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


def _shown_text(source: str, preformatted: bool) -> str:
    """The text of one match of `_NOT_LITERAL` or `_NOT_LITERAL_IN_PRE`."""
    if source[0] in "\0<]":
        return ""
    text = html.unescape(source)
    return re.sub(r"\r\n?", "\n", text) if preformatted else _COLLAPSED.sub(" ", text)


def _pieces(source: str, preformatted: bool, whole: bool) -> Iterator[tuple[str, str]]:
    """The source and text of each piece that an edit may replace, or of `whole` blocks."""
    pattern = _NOT_LITERAL_IN_PRE if preformatted else _NOT_LITERAL
    if whole:
        for block in _TEXT_BLOCK.findall(source):
            yield block, pattern.sub(lambda it: _shown_text(it[0], preformatted), block)
        return
    for number, part in enumerate(pattern.split(source)):
        if part:
            yield part, _shown_text(part, preformatted) if number % 2 else part


class _ParsedPage:
    """The one parse of a page, from which both its text and its edits come."""

    def __init__(self, name: str, data: bytes, charset: str | None = None) -> None:
        self.source, self.encoding = _decoded(name, data, charset)
        # A page that opens as XML is XHTML under any name.
        self._xhtml = name.lower().endswith(".xhtml") or self.source.startswith("<?xml")
        self._keeping = _keeping_white_space(self.source)
        # The tags that show something from outside the text, once `fragments` has run.
        self.fetching: list[_Token] = []

    def fragments(self, *, to_edit: bool) -> Iterator[Fragment]:
        """The page's source, cut into fragments that each know the text that they show.

        Unless they are `to_edit`, they have no styling and are cut no finer than the tokens.
        """
        tokens = _tokens(self.source, self._xhtml)
        kept = list(tokens) if to_edit else []
        closings = _inline_closings(kept)
        ends, inside = set(closings.values()), Counter[str]()
        style: Style = ()
        keeps_white_space = after_space = False
        for at, token in enumerate(kept or tokens):
            kind, tag, start, end = token
            source = self.source[start:end]
            if tag in _FETCHING and kind != "end":
                self.fetching.append(token)
            if tag:
                keeps_white_space = start in self._keeping
            # Old pages leave their anchors open.
            is_open_anchor = tag == "a" and at not in closings and at not in ends
            if tag in _WATCHED and kind != "other" and not is_open_anchor:
                inside[tag] += 1 if kind == "start" else -1
                inside = +inside
            if at in closings:
                closing = kept[closings[at]]
                style += (Element(source, self.source[closing.start : closing.end]),)
            elif at in ends:
                style = style[:-1]
            elif not _HIDDEN.isdisjoint(inside):
                yield Fragment(source, "", style, pinned=True)
            elif kind == "text":
                hold = Hold.NOTHING if _QUOTING.isdisjoint(inside) else Hold.WORDS
                if not _VERBATIM.isdisjoint(inside) or "<![CDATA[" in source:
                    hold = Hold.CHARACTERS
                preformatted = keeps_white_space or not _PREFORMATTED.isdisjoint(inside)
                if after_space and not preformatted and (space := _COLLAPSED.match(source)):
                    # A browser also collapses white space across tags.
                    yield Fragment(space[0], "", style, hold)
                    source = source[space.end() :]
                if source:
                    after_space = not preformatted and source[-1] in " \t\r\n\f"
                for part, text in _pieces(source, preformatted, not to_edit):
                    yield Fragment(part, text, style, hold)
            else:
                opens_line = tag in _LINES and (kind != "end" or tag == "br")
                text = "\n" if opens_line else "\n\n" if tag in _BLOCKS else ""
                after_space = after_space and tag not in _PICTURED
                yield Fragment(source, text, style, pinned=True)
                if tag == "input":
                    yield from _typed_in(source, style)

    def add_files_to(self, found: Gathering) -> None:
        """Frames and pictures that the page holds itself. Nothing is fetched."""
        for number, (_, tag, start, end) in enumerate(self.fetching, 1):
            if tag in ("iframe", "img"):
                attributes = _attributes(self.source[start:end])
                if frame := attributes.get("srcdoc"):
                    found.embedded.append(Embedded(f"frame-{number}.html", frame.encode()))
                elif kind := _DATA_PICTURE.match(address := attributes.get("src", "")):
                    encoded = re.sub(r"[^A-Za-z0-9+/]", "", unquote(address[kind.end() :]))
                    picture = b64decode(encoded[: len(encoded) - (len(encoded) % 4 == 1)] + "==")
                    found.add_picture(f"picture-{number}.{kind[1].lower()}", picture)

    def prose_for_scripts(self) -> Iterator[str]:
        """The prose in the page's blocks of JSON, from which a web app builds what it shows."""
        for _, tag, start, end in self.fetching:
            if tag == "script" and "json" in _attributes(self.source[start:end]).get("type", ""):
                with suppress(ValueError, RecursionError):
                    closing = _SCRIPT_TAG.search(self.source, end)
                    value = json.loads(self.source[end : closing.start() if closing else end])
                    yield from filter(is_prose, strings(value))


def _typed_in(tag: str, style: Style) -> Iterator[Fragment]:
    """The value of an `input`, as a paragraph of its own that has no source to edit."""
    attributes = _attributes(tag)
    value = _COLLAPSED.sub(" ", attributes.get("value", "")).strip(" ")
    if value and attributes.get("type", "").lower() not in _INPUTS_WITHOUT_TEXT:
        for text in ("\n\n", value, "\n\n"):
            yield Fragment("", text, style, Hold.CHARACTERS, pinned=True)


def read(name: str, data: bytes, charset: str | None = None) -> Content:
    """The text of an HTML or XHTML page. `charset` is the label that it was sent with, if any."""
    check_nodes(name, nodes_in(data), MAX_NODES)
    page, found = _ParsedPage(name, data, charset), Gathering()
    found.texts.append(text := text_of(page.fragments(to_edit=False)))
    page.add_files_to(found)
    # Most pages repeat some of their text as JSON. One that has far more there shows it by script.
    if sum(map(len, set(page.prose_for_scripts()))) > 2 * len(text):
        found.unread.append("prose that only its scripts would show: save the page from a browser")
    content = found.content()
    if page.fetching and not (text.strip() or content.embedded or content.unread):
        return replace(content, unread=("what its scripts, frames or linked pictures would show",))
    return content


class WebPage(StyledFile):
    """A web page to edit. Every byte outside the changed words and gaps stays as it was."""

    def __init__(self, name: str, data: bytes) -> None:
        check_nodes(name, nodes := nodes_in(data), MAX_NODES_TO_EDIT)
        page = _ParsedPage(name, data)
        # A reference, a line break or a run of spaces takes a fragment of its own, as a tag does.
        breaks = islice(_OWN_FRAGMENT.finditer(page.source), MAX_NODES_TO_EDIT + 1)
        check_nodes(name, nodes + sum(1 for _ in breaks), MAX_NODES_TO_EDIT)
        self._saved_as = page.encoding.lower().removesuffix("-sig")
        try:
            self._bom = data.removesuffix(page.source.encode(self._saved_as))
            is_exact = not self._bom or self._bom == "\ufeff".encode(self._saved_as)
        except (LookupError, UnicodeError):
            is_exact = False
        if not is_exact:
            raise InputError(f"{name} cannot be saved again in its encoding: save it as UTF-8")
        # Browsers look no further, and without a declaration they may guess another encoding.
        is_declared = self._bom or _DECLARES_UTF8.search(page.source, 0, 1024)
        self._new_text = "utf-8" if is_declared and self._saved_as.startswith("utf") else "ascii"
        super().__init__(name, list(page.fragments(to_edit=True)))

    def with_source(self, change: Callable[[str], str]) -> bytes:
        return self._packed(change(source_of(self._fragments)))

    def beyond_text(self) -> list[str]:
        shown = _NOT_SHOWN.sub("", source_of(self._fragments))
        return [kind for kind, sign in _BEYOND_TEXT.items() if re.search(sign, shown, re.I)]

    def _escape(self, text: str) -> str:
        # A browser would show two spaces as one.
        source = html.escape(text, quote=False).replace("  ", "&#160; ")
        return source.encode(self._new_text, "xmlcharrefreplace").decode()

    def _packed(self, source: str) -> bytes:
        return self._bom + source.encode(self._saved_as, "xmlcharrefreplace")
