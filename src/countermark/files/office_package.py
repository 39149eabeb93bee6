"""The ZIP of XML parts that an office document is, and which of its pictures are worth reading."""

import posixpath
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple
from urllib.parse import unquote

from countermark.files.content import Content, Embedded
from countermark.files.formats import PICTURE, format_named, suffix_of
from countermark.files.markup_limits import MAX_NODES, checked_package
from countermark.files.styled.fragments import tidied
from countermark.text.extracted import Extracted

# Narrower pictures, or lighter ones where no width is given, are taken for logos and icons.
MIN_PICTURE_CM = 6.0
MIN_PICTURE_BYTES = 10_000

_EMU_PER_CM = 360_000
_CM_PER_UNIT = {"cm": 1.0, "mm": 0.1, "in": 2.54, "pt": 2.54 / 72, "px": 2.54 / 96}


@dataclass
class Gathering:
    """The parts of a `Content`, while a reader collects them."""

    texts: list[str] = field(default_factory=list)
    embedded: list[Embedded] = field(default_factory=list)
    unread: list[str] = field(default_factory=list)
    # The bytes of each picture by its name, and the names of those large enough to hold a text.
    _pictures: dict[str, bytes] = field(default_factory=dict)
    _large: set[str] = field(default_factory=set)

    def add_picture(self, name: str, data: bytes, width_cm: float | None = None) -> None:
        self._pictures[name] = data
        if len(data) >= MIN_PICTURE_BYTES if width_cm is None else width_cm >= MIN_PICTURE_CM:
            self._large.add(name)

    def content(self) -> Content:
        """Small pictures are left out, unless the document has nothing else."""
        text = tidied("\n\n".join(self.texts))
        embedded, unread = list(self.embedded), list(self.unread)
        has_more = text.strip() or embedded or self._large
        for name, data in self._pictures.items():
            if has_more and name not in self._large:
                continue
            if format_named(name) is PICTURE:
                embedded.append(Embedded(name, data))
            elif suffix_of(name) == ".svg":
                embedded.append(Embedded(f"{name}.xhtml", data))
            else:
                unread.append(f"{name}: a picture in a format that cannot be read")
        return Content(Extracted(text), tuple(embedded), tuple(dict.fromkeys(unread)))


def centimetres(length: str) -> float | None:
    """The value of a CSS or OpenDocument length such as "2.5in". None for any other string."""
    try:
        return float(length[:-2]) * _CM_PER_UNIT[length[-2:]]
    except (KeyError, ValueError):
        return None


def local_name(element: Any) -> str:
    """A tag without its namespace, which differs between Strict and Transitional Office files."""
    return str(element.tag).rpartition("}")[2]


def parse_xml(data: bytes) -> Any:
    """The root element, without comments. No entity is expanded and nothing is fetched."""
    from lxml import etree

    parser = etree.XMLParser(resolve_entities=False, remove_comments=True, remove_pis=True)
    root = etree.fromstring(data, parser)
    etree.strip_tags(root, etree.Entity)
    return root


def spare_forms(root: Any) -> Iterator[Any]:
    """The branches of each `mc:AlternateContent` other than the first that has text.

    Office writes a text box twice, and an emoji only in the form for older versions.
    """
    for forms in root.iter("{*}AlternateContent"):
        with_text = (it for it in forms if it.find(".//{*}t") is not None)
        shown = next(with_text, forms[0] if len(forms) else None)
        yield from (it for it in forms if it is not shown)


def drawing_text(root: Any) -> str:
    """The paragraphs of a slide, a chart or a diagram (DrawingML). Alters `root`."""
    for form in list(spare_forms(root)):
        form.clear()
    # A chart's labels are in `v`, and an old comment's words in `text`.
    parts = (
        {"p": "\n\n", "br": "\n", "t": it.text or ""}.get(local_name(it), f"\n\n{it.text or ''}")
        for it in root.iter("{*}p", "{*}br", "{*}t", "{*}v", "{*}text")
    )
    return "".join(parts)


class Link(NamedTuple):
    """A relationship of an Office part. `kind` is the last word of its type, such as "header"."""

    kind: str
    part: str


class Package:
    """The parts of a ZIP-based document, which is refused if they would fill the memory."""

    def __init__(self, name: str, data: bytes, limit: int = MAX_NODES) -> None:
        self._zip = zipfile.ZipFile(checked_package(name, data, limit))
        self._names = {it.lower(): it for it in self._zip.namelist()}
        self._taken: set[str] = set()
        self._pictures: dict[str, bytes] = {}

    def __contains__(self, part: str) -> bool:
        return part.lower() in self._names

    def __iter__(self) -> Iterator[str]:
        return iter(self._names.values())

    def read(self, part: str) -> bytes:
        return self._zip.read(self._names[part.lower()])

    def xml(self, part: str) -> Any:
        return parse_xml(self.read(part))

    def resolve(self, source: str, address: str) -> str:
        """The name of the part that the part `source` calls `address`."""
        folder = posixpath.dirname(f"/{source}")
        path = posixpath.normpath(posixpath.join(folder, address.partition("#")[0])).lstrip("/")
        return self._names.get(path.lower()) or self._names.get(unquote(path).lower(), path)

    def take(self, part: str, found: Gathering) -> bool:
        """Whether to read `part` now: not a second time, and not if it is missing."""
        if part not in self:
            found.unread.append(f"{part}: missing from the file")
        is_new = part in self and part not in self._taken
        self._taken.add(part)
        return is_new

    def add_picture(self, part: str, found: Gathering, width_cm: float | None = None) -> None:
        if part in self:
            if part not in self._pictures:
                self._pictures[part] = self.read(part)
            found.add_picture(part, self._pictures[part], width_cm)

    def links(self, source: str) -> dict[str, Link]:
        """The relationships of an Office part, by their ids. "" is the package itself."""
        folder, file = posixpath.split(source)
        if (table := posixpath.join(folder, "_rels", f"{file}.rels")) not in self:
            return {}
        return {
            it.get("Id"): Link(
                it.get("Type").rpartition("/")[2], self.resolve(source, it.get("Target"))
            )
            for it in self.xml(table)
            if it.get("TargetMode") != "External"
        }

    def main_part(self) -> str:
        [part] = [it.part for it in self.links("").values() if it.kind == "officeDocument"]
        return part

    def add_linked(self, source: str, root: Any, found: Gathering) -> None:
        """The pictures, charts, diagrams, objects and embedded bodies of an Office part."""
        links = self.links(source)
        for picture in root.iter("{*}blip", "{*}imagedata"):
            for link in filter(None, map(links.get, picture.attrib.values())):
                self.add_picture(link.part, found, _width_cm(picture))
        for kind, part in links.values():
            if kind in ("chart", "chartEx", "diagramData") and self.take(part, found):
                found.texts.append(drawing_text(self.xml(part)))
            elif kind in ("aFChunk", "afChunk", "package") and self.take(part, found):
                found.embedded.append(Embedded(part, self.read(part), self._media_type(part)))
            elif kind == "oleObject":
                found.unread.append(f"{part}: an object of another program")

    @cached_property
    def _types(self) -> dict[str, str]:
        """Media types, by the name of a part or by a suffix."""
        return {
            (it.get("PartName") or it.get("Extension", "")).lower(): it.get("ContentType")
            for it in self.xml("[Content_Types].xml")
        }

    def _media_type(self, part: str) -> str | None:
        return self._types.get(f"/{part}".lower()) or self._types.get(suffix_of(part)[1:])


def _width_cm(picture: Any) -> float | None:
    """How wide a DrawingML or VML picture is shown."""
    for shape in picture.iterancestors("{*}pic", "{*}shape"):
        if (size := shape.find("{*}spPr/{*}xfrm/{*}ext")) is not None:
            return float(size.get("cx", 0)) / _EMU_PER_CM
        rules = (it.partition(":") for it in shape.get("style", "").split(";"))
        return next((centimetres(it[2]) for it in rules if it[0].strip() == "width"), None)
    return None
