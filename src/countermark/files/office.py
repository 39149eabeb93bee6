"""Office documents that are read but never edited: OpenDocument, PPTX, EPUB and RTF."""

import encodings
import re
from base64 import b64decode
from collections.abc import Iterator
from typing import Any

from countermark.errors import InputError
from countermark.files import html
from countermark.files.content import Content, Embedded
from countermark.files.markup_limits import MAX_NODES, check_nodes, is_xml, nodes_in
from countermark.files.office_package import (
    Gathering,
    Package,
    centimetres,
    drawing_text,
    local_name,
    parse_xml,
)

_HREF = "{http://www.w3.org/1999/xlink}href"
_ODF_PARAGRAPHS = ("{*}p", "{*}h")
_ODF_SIGNS = {"tab": "\t", "line-break": "\n"}
# Deleted text, and what describes a note, a comment or a picture without being part of the text.
_ODF_UNSHOWN = ("tracked-changes", "note-citation", "binary-data", "desc")
_ODF_TITLE = "{urn:oasis:names:tc:opendocument:xmlns:svg-compatible:1.0}title"
# One short tag can stand for any number of spaces.
_MAX_SPACES = 80
_COLLAPSED = re.compile(r"[ \t\r\n]+")

_EPUB_PAGES = ("application/xhtml+xml", "text/html", "image/svg+xml")

# RTF groups whose text is read after the body, and those whose text is not shown or is a copy.
_RTF_ASIDES = "annotation|dptxbxtext|(?:foot|head)er[flr]?|footnote|result|shptxt"
_RTF_UNSHOWN = "deleted|fldinst|nonshppict|shprslt"
_RTF_TOKEN = re.compile(
    rf"\\bin(?P<bytes>\d+) ?|\\(?P<word>{_RTF_ASIDES}|{_RTF_UNSHOWN}|fonttbl|objdata|pict)\b"
    r"|\\.|[{}]",
    re.S,
)
_RTF_PARAGRAPH_END = re.compile(r"(\\\\)|\\(?:par|cell|nestcell)\b ?|\\[\r\n]")
_RTF_FONT = re.compile(r"\\f(\d+)[^;]{0,200}?\\fcharset(\d+)")
_RTF_NOT_HEX = re.compile(r"\{[^{}]*\}|\\[a-zA-Z]+-?\d*|[^0-9a-fA-F]")
_RTF_HIGH_BYTES = {code: f"\\'{code:x}" for code in range(128, 256)}
_MAX_RTF_GROUPS = 200_000
_TWIPS_PER_CM = 567


def _attribute(element: Any, name: str, default: str = "") -> str:
    """An attribute in any namespace."""
    return next((str(it) for key, it in element.items() if key.endswith("}" + name)), default)


def odf_line(element: Any) -> Iterator[str]:
    """The text of a paragraph, less the paragraphs of the notes and frames within it."""
    yield _COLLAPSED.sub(" ", element.text or "")
    for child in element:
        if (name := local_name(child)) == "s":
            yield " " * min(int(_attribute(child, "c", "1")), _MAX_SPACES)
        elif name in _ODF_SIGNS:
            yield _ODF_SIGNS[name]
        elif name in ("note", "annotation", "frame"):
            pass
        elif name not in ("p", "h"):
            yield from odf_line(child)
        yield _COLLAPSED.sub(" ", child.tail or "")


def _odf_text(root: Any) -> str:
    """The body and its form fields, then notes and comments, headers and footers. Alters `root`."""
    from lxml import etree

    unshown = [f"{{*}}{it}" for it in _ODF_UNSHOWN]
    etree.strip_elements(root, *unshown, _ODF_TITLE, with_tail=False)
    # The other shapes of a master page hold prompts such as "Click to add a title".
    margins = [it for page in root.iterfind(".//{*}master-page") for it in page]
    margins = [it for it in margins if local_name(it).startswith(("header", "footer"))]
    body = root.findall("{*}body")
    notes = [it for part in body for it in part.iter("{*}note", "{*}annotation")]
    in_notes = {it: None for note in notes for it in note.iter(*_ODF_PARAGRAPHS)}
    lines = [it for part in body for it in part.iter(*_ODF_PARAGRAPHS) if it not in in_notes]
    lines += [*in_notes, *(it for part in margins for it in part.iter(*_ODF_PARAGRAPHS))]
    fields = (_attribute(it, "current-value") for it in root.iterfind(".//{*}form/*"))
    return "\n\n".join([*("".join(odf_line(it)) for it in lines), *fields])


def _odf_pictures(root: Any) -> Iterator[tuple[Any, float | None]]:
    """The picture of each frame in the body, with its width in cm. Further ones are its copies."""
    for frame in root.iterfind("{*}body//{*}frame"):
        is_preview = any(local_name(it) in ("object", "table") for it in frame)
        if (picture := frame.find("{*}image")) is not None and not is_preview:
            yield picture, centimetres(_attribute(frame, "width"))


def read_odf(name: str, data: bytes) -> Content:
    """An OpenDocument text, presentation, drawing or spreadsheet, zipped or as flat XML."""
    found = Gathering()
    if is_xml(data):
        check_nodes(name, nodes_in(data), MAX_NODES)
        root = parse_xml(data)
        for number, (picture, width) in enumerate(_odf_pictures(root), 1):
            kind = _attribute(picture, "mime-type", "image/png").partition("/")[2]
            if encoded := picture.findtext("{*}binary-data"):
                found.add_picture(f"picture-{number}.{kind}", b64decode(encoded), width)
        found.texts.append(_odf_text(root))
        return found.content()
    package = Package(name, data)
    # Each embedded object, such as a chart, is a folder with the same parts.
    objects = [it for it in package if it.endswith("/content.xml")]
    for part in ["content.xml", *["styles.xml"] * ("styles.xml" in package), *objects]:
        root = package.xml(part)
        for picture, width in _odf_pictures(root):
            package.add_picture(package.resolve(part, picture.get(_HREF, "")), found, width)
        for foreign in root.iter("{*}object-ole"):
            found.unread.append(f"{foreign.get(_HREF, part)}: an object of another program")
        found.texts.append(_odf_text(root))
    return found.content()


def read_pptx(name: str, data: bytes) -> Content:
    """Each slide with its notes and comments, then the fixed text of layouts and masters."""
    package, found = Package(name, data), Gathering()
    links = package.links(deck := package.main_part())
    order = package.xml(deck).iterfind("{*}sldIdLst/{*}sldId")
    backgrounds = []
    for slide in (links[_attribute(it, "id")].part for it in order):
        if package.take(slide, found):
            linked = package.links(slide).values()
            notes = [it.part for it in linked if it.kind in ("notesSlide", "comments")]
            for part in [slide, *(it for it in notes if package.take(it, found))]:
                found.texts.append(drawing_text(root := package.xml(part)))
                package.add_linked(part, root, found)
            backgrounds += [it.part for it in linked if it.kind == "slideLayout"]
    backgrounds += [it.part for it in links.values() if it.kind == "slideMaster"]
    for part in backgrounds:
        if package.take(part, found):
            # A placeholder holds a prompt such as "Click to add a title".
            shapes = package.xml(part).iter("{*}sp")
            found.texts += [drawing_text(it) for it in shapes if it.find(".//{*}ph") is None]
    return found.content()


def read_epub(name: str, data: bytes) -> Content:
    """The XHTML pages of an e-book in the order of its spine, then any others, and its pictures."""
    package, found = Package(name, data), Gathering()
    book = package.xml("META-INF/container.xml").find(".//{*}rootfile").get("full-path")
    root = package.xml(book)
    items = {it.get("id"): it for it in root.iterfind("{*}manifest/{*}item")}
    spine = [it.get("idref") for it in root.iterfind("{*}spine/{*}itemref")]
    locked = set()
    if (table := "META-INF/encryption.xml") in package:
        addresses = package.xml(table).iter("{*}CipherReference")
        locked = {package.resolve("", it.get("URI")) for it in addresses}
    for item in (items[it] for it in dict.fromkeys([*spine, *items]) if it in items):
        part, kind = package.resolve(book, item.get("href")), item.get("media-type", "")
        if kind not in _EPUB_PAGES and not kind.startswith("image/"):
            continue
        if part in locked:
            found.unread.append(f"{part}: locked by DRM")
        elif kind not in _EPUB_PAGES:
            if "cover" not in f"{item.get('id')} {item.get('properties')}".lower():
                package.add_picture(part, found)
        elif package.take(part, found):
            page = html.read(f"{part}.xhtml", package.read(part))
            found.texts.append(page.text)
            found.embedded += [Embedded(f"{part}/{it.name}", it.data) for it in page.embedded]
    return found.content()


def _rtf_groups(name: str, source: str) -> list[tuple[str, str]]:
    """The body, and then the control word and source of each group that is cut out of it."""
    groups: list[tuple[str, list[str]]] = [("", [])]
    word, parts = groups[0]
    outer = []
    at = 0
    while token := _RTF_TOKEN.search(source, at):
        parts.append(source[at : token.start()])
        at = token.end()
        if token["bytes"]:
            start, at = at, at + int(token["bytes"])
            parts.append(" " + source[start:at].encode("latin-1").hex())
        elif not token["word"]:
            if token[0] == "{":
                outer.append((word, parts))
            elif token[0] == "}" and outer:
                word, parts = outer.pop()
            parts.append(token[0])
        elif not re.fullmatch(_RTF_UNSHOWN, word):
            in_margin = word.startswith(("header", "footer")) and token["word"] == "pict"
            word, parts = "nonshppict" if in_margin else token["word"], []
            groups.append((word, parts))
            check_nodes(name, len(groups), _MAX_RTF_GROUPS)
    parts.append(source[at:])
    return [(word, "".join(parts)) for word, parts in groups]


def _add_rtf_picture(found: Gathering, name: str, source: str) -> None:
    def number(word: str, default: int) -> int:
        return int(it[1]) if (it := re.search(rf"\\{word}(\d+)", source)) else default

    kind = "png" if r"\pngblip" in source else "jpg" if r"\jpegblip" in source else "wmf"
    digits = _RTF_NOT_HEX.sub("", source[source.rfind("}") + 1 :])
    width = number("picwgoal", 0) * number("picscalex", 100) / 100 / _TWIPS_PER_CM
    found.add_picture(f"{name}.{kind}", bytes.fromhex(digits[len(digits) % 2 :]), width or None)


def read_rtf(name: str, data: bytes) -> Content:
    """The body of an RTF file, then its notes, comments, text boxes, headers and footers."""
    from striprtf.striprtf import charset_map, rtf_to_text

    if not data.lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"{\\rtf"):
        raise InputError(f"{name} is damaged or not an RTF file")
    check_nodes(name, data.count(b"{") + data.count(b"\\"), MAX_NODES)
    (_, body), *groups = _rtf_groups(name, data[data.index(b"{") :].decode("latin-1"))
    found, fonts, sources = Gathering(), "", [body[1:].rstrip("\0 \r\n").removesuffix("}")]
    # The library reads only a body, so the other groups are given to it as further paragraphs.
    for number, (word, source) in enumerate(groups, 1):
        if re.fullmatch(_RTF_ASIDES, word):
            sources.append(source)
        elif word == "pict":
            _add_rtf_picture(found, f"picture-{number}", source)
        elif word == "objdata":
            found.unread.append(f"object {number}: an object of another program")
        elif word == "fonttbl":
            # It mistakes a font without a character set, or with one that Python lacks.
            fonts += "".join(
                f"\\f{font}\\fcharset{charset} x;"
                for font, charset in _RTF_FONT.findall(source)
                if int(charset) and encodings.search_function(charset_map.get(int(charset), ""))
            )
    joined = "\\par ".join(sources).translate(_RTF_HIGH_BYTES)
    joined = _RTF_PARAGRAPH_END.sub(lambda it: it[1] or r"\line\line ", joined)
    text = rtf_to_text(f"{{{{\\fonttbl{fonts}}}{joined}}}", errors="replace")
    # RTF writes a character beyond U+FFFF as two surrogates.
    found.texts.append(text.encode("utf-16", "surrogatepass").decode("utf-16", "replace"))
    return found.content()
