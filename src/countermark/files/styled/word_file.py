"""DOCX: the runs of the body are edited, and every other part of the package is copied."""

import html
import io
import re
import zipfile
from collections.abc import Callable, Iterator
from typing import Any

import docx
from docx.opc.constants import RELATIONSHIP_TYPE
from lxml import etree

from countermark.files.documents import WORD, WORD_SIGNS
from countermark.files.markup_limits import MAX_NODES_TO_EDIT, checked_word_file, is_xml
from countermark.files.reading import encoding_of
from countermark.files.styled.file import StyledFile, text_in_markup
from countermark.files.styled.fragments import Element, Fragment, Hold, Style

_KEEP_SPACES = "{http://www.w3.org/XML/1998/namespace}space"
_DECLARATION = '<?xml version="1.0" encoding="UTF-8" standalone="yes"?>\n'

_INLINE = ("hyperlink", "ins", "r", "t")
# Word writes these anew at every save.
_FLEETING = ("lastRenderedPageBreak", "proofErr")

# By the names of styles, which stay English in every language of Word, and of fonts.
_VERBATIM = re.compile(
    r"^(?:heading|(?:sub)?title$|toc )|\b(?:code|html|macro|preformatted|source|verbatim)\b"
    r"|consol|courier|menlo|\bmono\b",
    re.IGNORECASE,
)
_QUOTING = re.compile(r"\bquot|block text", re.IGNORECASE)

_SWITCHED_ON = '[not(@w:val="0" or @w:val="false" or @w:val="off")]'
# As paths from the body, or from a style that the body uses.
_BEYOND_TEXT = {
    "pictures or text boxes": ".//w:drawing | .//w:pict | .//w:object | .//w:altChunk",
    "tables": ".//w:tbl",
    "list numbers or bullets": './/w:numPr/w:numId[@w:val!="0"]',
    "formulas or symbols": ".//m:oMath | .//w:sym",
    "footnotes or endnotes": ".//w:footnoteReference | .//w:endnoteReference",
    "comments": ".//w:commentReference",
    "link targets": './/w:hyperlink[@r:id] | .//w:instrText[contains(., "HYPERLINK")]',
    "raised or lowered text": './/w:vertAlign[@w:val!="baseline"]',
    "struck or hidden text": " | ".join(
        f".//w:{name}{_SWITCHED_ON}" for name in ("strike", "dstrike", "vanish", "moveFrom")
    ),
}
_SHOWS_SOMETHING = ".//w:t[normalize-space()] | .//w:drawing | .//w:pict | .//w:instrText"

# lxml writes every "<" and ">" that is not a tag's own as a reference.
_TAG_AND_TEXT = re.compile(r"(<[^>]*>)([^<]*)")


def _tags(root: Any) -> Iterator[tuple[bool, Any, str, str]]:
    """Each element as it opens and closes, with that tag's source and the source after it."""
    sources = _TAG_AND_TEXT.finditer(etree.tostring(root, encoding="unicode"))
    tag = ""
    for event, element in etree.iterwalk(root, events=("start", "end")):
        closed_itself = event == "end" and tag.endswith("/>")
        tag, after = ("", "") if closed_itself else next(sources).groups()
        yield event == "start", element, tag, after


def _property(owner: Any, path: str, attribute: str = "val") -> str:
    found = None if owner is None else owner.find("/".join(WORD + it for it in path.split("/")))
    return "" if found is None else str(found.get(WORD + attribute, ""))


def _hold(run: Any, style_names: dict[str, str]) -> Hold:
    paragraph = next(run.iterancestors(WORD + "p"), None)
    styles = _property(run, "rPr/rStyle"), _property(paragraph, "pPr/pStyle")
    names = [*(style_names.get(it, it) for it in styles), _property(run, "rPr/rFonts", "ascii")]
    parent = run.getparent().tag
    if parent == WORD + "fldSimple" or any(map(_VERBATIM.search, names)):
        return Hold.CHARACTERS
    quoted = parent == WORD + "hyperlink" or any(map(_QUOTING.search, names))
    return Hold.WORDS if quoted else Hold.NOTHING


def _fragments(root: Any, style_names: dict[str, str]) -> Iterator[Fragment]:
    style: Style = ()
    # The properties of a run are part of its opening.
    properties, open_fields, bare = None, 0, False
    for opens, element, tag, after in _tags(root):
        name, parent = element.tag.removeprefix(WORD), element.getparent()
        in_run = parent is not None and parent.tag == WORD + "r"
        if properties is not None or (in_run and name == "rPr" and element is parent[0]):
            style[-1].opening += tag + after
            properties = element if properties is None else properties
            properties = None if element is properties and not opens else properties
        elif name in _INLINE and opens:
            style, bare = (*style, Element(tag)), True
            if name == "t" and in_run:
                hold = Hold.CHARACTERS if open_fields else _hold(parent, style_names)
                for part in filter(None, re.split("(\n)", element.text or "")):
                    yield Fragment(_escaped(part), part, style, hold)
                    bare = False
            else:
                style[-1].opening += after
        elif name in _INLINE:
            if bare:
                yield Fragment("", "", style)
            style[-1].closing, style, bare = tag + after, style[:-1], False
        else:
            if opens and name == "fldChar":
                step = {"begin": 1, "end": -1}.get(element.get(WORD + "fldCharType"), 0)
                open_fields = max(open_fields + step, 0)
            text = "\n\n" if name == "p" else str(element) if in_run and name in WORD_SIGNS else ""
            hold = Hold.CHARACTERS if text else Hold.NOTHING
            yield Fragment(tag + after, text * opens, style, hold, name not in _FLEETING)
            bare = False


def _escaped(text: str) -> str:
    return html.escape(text, quote=False).replace("\r", "&#13;")


def _styles_used(document: Any) -> list[Any]:
    """With the styles that they are based on."""
    unused = {style.style_id: style.element for style in document.styles}
    names = list(set(document.element.xpath("(.//w:pStyle | .//w:rStyle)/@w:val")))
    used = []
    while names:
        if (style := unused.pop(names.pop(), None)) is not None:
            used.append(style)
            names += style.xpath("w:basedOn/@w:val")
    return used


def _decoded(part: bytes) -> str:
    return part.decode(encoding_of(part), "surrogateescape")


class WordFile(StyledFile):
    def __init__(self, name: str, data: bytes) -> None:
        document = docx.Document(checked_word_file(name, data, MAX_NODES_TO_EDIT))
        self._data, self._part = data, document.part.partname.membername
        root = document.element
        etree.strip_tags(root, etree.Comment, etree.ProcessingInstruction)
        for text in root.iter(WORD + "t"):
            text.set(_KEEP_SPACES, "preserve")
        names = {style.style_id: style.name or "" for style in document.styles}
        super().__init__(list(_fragments(root, names)))

    def set_aside(self, within: Hold) -> list[str]:
        with zipfile.ZipFile(io.BytesIO(self._data)) as package:
            parts = (package.read(it) for it in package.namelist() if it != self._part)
            others = [text_in_markup(_decoded(it)).strip() for it in parts if is_xml(it)]
        return [*super().set_aside(within), *filter(None, others)]

    def with_source(self, change: Callable[[str], str]) -> bytes:
        def changed(_: str, part: bytes) -> bytes:
            if not is_xml(part):
                return part
            return change(_decoded(part)).encode(encoding_of(part), "surrogateescape")

        return self._repacked(changed)

    def beyond_text(self) -> list[str]:
        document = docx.Document(io.BytesIO(self._data))
        roots = [document.element, *_styles_used(document)]
        kinds = [kind for kind, path in _BEYOND_TEXT.items() if any(it.xpath(path) for it in roots)]
        margins = (
            link.target_part.element
            for link in document.part.rels.values()
            if link.reltype in (RELATIONSHIP_TYPE.HEADER, RELATIONSHIP_TYPE.FOOTER)
        )
        return ["headers or footers"] * any(it.xpath(_SHOWS_SOMETHING) for it in margins) + kinds

    def _escape(self, text: str) -> str:
        return _escaped(text)

    def _packed(self, source: str) -> bytes:
        body = (_DECLARATION + source).encode()
        return self._repacked(lambda name, part: body if name == self._part else part)

    def _repacked(self, change: Callable[[str, bytes], bytes]) -> bytes:
        file = io.BytesIO()
        with zipfile.ZipFile(io.BytesIO(self._data)) as old, zipfile.ZipFile(file, "w") as new:
            for member in old.infolist():
                new.writestr(member, change(member.filename, old.read(member)))
        return file.getvalue()
