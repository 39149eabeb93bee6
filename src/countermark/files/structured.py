"""The strings of JSON, JSON Lines, notebooks and XML, at any depth or at a path."""

import html
import json
import re
from collections.abc import Container, Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from countermark.errors import InputError
from countermark.files.content import Content, Embedded, Row, is_prose
from countermark.files.formats import HTML
from countermark.files.headers import DEFAULT_FIELD, no_such_field
from countermark.files.reading import MAX_BYTES, decode_any, matching
from countermark.files.unpacking import Source, flaw

_OBJECT_ON_A_LINE = re.compile(r"\s*\{[^\r\n]*\}[ \t]*[\r\n]")
_STEP = re.compile(r"[^./\[\]]+")
_BASE64 = re.compile(r"(?:data:[^,]{1,100},)?[A-Za-z0-9+/_\r\n-]{1000,}+=*\s*")
_ESCAPES = re.compile(r'(?:\\u[0-9a-fA-F]{4}|\\["\\/bfnrt])+')
_TAG = re.compile(r"</[a-zA-Z]\w*>|<(?:br|p)\b[^<>]*>")


class JsonLine(NamedTuple):
    """One line of JSON Lines. It is parsed later, perhaps in another process."""

    file: str
    part: str | None
    number: int
    text: str


def strings(value: Any, skipped: Container[int] = ()) -> Iterator[str]:
    """Every string in a value, in order, but for the objects whose `id()` is in `skipped`."""
    waiting = [value]
    while waiting:
        if id(value := waiting.pop()) in skipped:
            continue
        if isinstance(value, str):
            yield value
        elif isinstance(value, Mapping | list | tuple):
            waiting += reversed(list(value.values() if isinstance(value, Mapping) else value))


def joined_strings(value: Any, skipped: Container[int] = ()) -> Content:
    """All the strings of a value as one text, each once. JSON within a string is opened too."""
    texts, unread = [], set[str]()
    for text in dict.fromkeys(strings(value, skipped)):
        if _BASE64.fullmatch(text):
            unread.add("a string: it is data in base64")
            continue
        if text.startswith(('{"', '[{"', "{\n")) and "\\" in text:
            with suppress(ValueError, RecursionError):
                text = "\n\n".join(strings(json.loads(text)))
        texts.append(text)
    return Content("\n\n".join(filter(str.strip, texts)), unread=tuple(unread))


def selected(fields: Mapping[str, Any], field: str) -> list[Any]:
    """The values at `field`, which is a name or else a path such as "choices.0.message.content".

    A step into a list takes every item, unless it is an index.
    """
    if field in fields:
        return [fields[field]]
    if names := matching(fields, field):
        return [fields[names[0]]]
    values: list[Any] = [fields]
    for step in _STEP.findall(field):
        found = []
        for value in values:
            if isinstance(value, Mapping):
                found += [value[name] for name in matching(value, step)[:1]]
            elif isinstance(value, list) and re.fullmatch(r"-?\d{1,9}", step):
                found += value[int(step) :][:1]
            elif isinstance(value, list):
                found += value if step == "*" else []
                values += [] if step == "*" else value
        values = found
    return [it for it in values if it is not fields]


def _outermost_arrays(whole: Any) -> list[list[Any]]:
    """The arrays that lie in no other array. Each may be a table of records."""
    values = [whole]
    for value in values:
        values += value.values() if isinstance(value, dict) else ()
    return [it for it in values if isinstance(it, list)]


def json_records(whole: Any, field: str) -> list[Any]:
    """An object that has the field, or else the items of each array in which any has it."""
    if isinstance(whole, dict) and selected(whole, field):
        return [whole]
    return [
        item
        for items in _outermost_arrays(whole)
        if any(isinstance(it, dict) and selected(it, field) for it in items)
        for item in items
    ]


def json_lines(source: Source, field: str | None) -> Iterator[JsonLine]:
    """Each line that is not blank, still unparsed."""
    for number, line in enumerate(source.lines(), start=1):
        if not line.isspace():
            yield JsonLine(source.file, source.part, number, line)


def line_row(line: JsonLine, *, any_value: bool = False) -> Row:
    """Parse a line. It must hold an object, or with `any_value` an array or a string will do."""
    if problem := flaw(line.text):
        return Row(line.number, problem)
    with suppress(ValueError, RecursionError):
        # Joining files leaves their byte-order marks at the starts of lines.
        value = json.loads(line.text.removeprefix("\ufeff"))
        if isinstance(value, dict):
            return Row(line.number, value)
        if any_value and isinstance(value, list | str):
            return Row(line.number, {"item": value})
    return Row(line.number, "not a JSON object on one line")


def _with_escapes_decoded(text: str) -> Content:
    """The text of a file that is not valid JSON, such as one that was cut short."""
    return Content(_ESCAPES.sub(lambda found: json.loads(f'"{found[0]}"'), text))


def json_rows(source: Source, field: str | None) -> Iterator[Row | JsonLine | Content]:
    """A record for each object with the field, or else the whole file as one document.

    Corpora also ship JSON Lines under this name.
    """
    data = source.head()
    try:
        whole = json.loads(data)
    except (ValueError, RecursionError) as error:
        opening = data.decode(json.detect_encoding(data), "replace")
        if _OBJECT_ON_A_LINE.match(opening) and "\n" in opening.replace("\r", "\n").strip():
            yield from json_lines(source, field)
        elif len(data) > MAX_BYTES:
            raise InputError("it is too large for one JSON value: write JSON Lines") from None
        elif field and f'"{field}":'.lower() in opening.lower():
            raise InputError(f"it is not valid JSON: {error}") from None
        else:
            yield _with_escapes_decoded(decode_any(source.name, data, source.charset))
        return
    items = json_records(whole, field or DEFAULT_FIELD)
    if not items:
        rows = (it for table in _outermost_arrays(whole) for it in table if isinstance(it, dict))
        with_prose = next((it for it in rows if any(map(is_prose, strings(it)))), None)
        if with_prose and field:
            raise InputError(f"it has {no_such_field('field', field, [with_prose])}")
        items = whole if with_prose and isinstance(whole, list) else []
    for position, item in enumerate(items, start=1):
        yield Row(position, item if isinstance(item, dict) else {"item": item}, unit="row")
    if not items:
        # Without escapes the source hides nothing, and a model may have written all of it.
        is_plain = field or b"\\" not in data
        yield Content(decode_any(source.name, data)) if is_plain else joined_strings(whole)
    elif not field and any(map(is_prose, strings(whole, taken := set(map(id, items))))):
        yield joined_strings(whole, taken)


def read_notebook(name: str, data: bytes) -> Content:
    """The cells of a Jupyter notebook with their outputs. It stores a text as a list of lines."""
    from base64 import b64decode

    files = []

    def opened(fields: dict[str, Any]) -> dict[str, Any]:
        for key, value in list(fields.items()):
            if isinstance(value, list) and all(isinstance(it, str) for it in value):
                fields[key] = value = "".join(value)
            if key == HTML.media_types[0] and isinstance(value, str):
                files.append(Embedded("an output", fields.pop(key).encode(errors="replace"), key))
            elif key in ("image/png", "image/jpeg") and isinstance(value, str):
                files.append(Embedded(f"picture {len(files) + 1}", b64decode(fields.pop(key))))
        return fields

    found = joined_strings(json.loads(data, object_hook=opened))
    return Content(found.text, tuple(files), found.unread)


def _xml_strings(element: Any) -> Iterator[str]:
    """An element that has text of its own, or is a paragraph, is one string with its children."""
    waiting = [element]
    while waiting:
        element = waiting.pop()
        own = [element.text, *(child.tail for child in element)]
        if any(it and it.strip() for it in own) or str(element.tag).rpartition("}")[2] == "p":
            yield "".join(element.itertext())
            yield from (it for node in element.iter("*") for it in node.values() if is_prose(it))
        else:
            yield from filter(is_prose, element.values())
            waiting += reversed(element.findall("*"))


def _xml_content(element: Any) -> Content:
    """Feeds carry HTML as escaped text, which is read as a page."""
    texts = list(filter(str.strip, _xml_strings(element)))
    texts = texts or [value for node in element.iter("*") for value in node.values()]
    found = joined_strings([text for text in texts if not _TAG.search(text)])
    pages = (text.encode() for text in texts if _TAG.search(text))
    files = tuple(Embedded("a string", page, HTML.media_types[0], "utf-8") for page in pages)
    return Content(found.text, files, found.unread)


def xml_rows(source: Source, field: str | None) -> Iterator[Row | Content]:
    """The whole file as one document, or a record for each element whose path ends in `field`."""
    from lxml import etree

    from countermark.files.markup_limits import MAX_NODES, check_nodes, nodes_in

    check_nodes(source.name, nodes_in(data := source.data()), MAX_NODES)
    parser = etree.XMLParser(
        resolve_entities="internal", remove_comments=True, remove_pis=True, huge_tree=True
    )
    try:
        root = etree.fromstring(data.lstrip(), parser)
    except etree.XMLSyntaxError:
        yield Content(html.unescape(decode_any(source.name, data, source.charset)))
        return
    steps = [step.rpartition(":")[2].casefold() for step in _STEP.findall(field or "")][::-1]

    def is_chosen(element: Any) -> bool:
        path = zip(steps, [element, *element.iterancestors()], strict=False)
        return [it.tag.rpartition("}")[2].casefold() for _, it in path] == steps

    chosen = list(filter(is_chosen, root.iter("*"))) if steps else []
    if not chosen and field not in (None, DEFAULT_FIELD):
        raise InputError(f"it has no element {field!r}")
    if not chosen:
        yield _xml_content(root)
    for position, element in enumerate(chosen, start=1):
        yield Row(position, _xml_content(element), unit="element")
