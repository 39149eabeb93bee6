"""Refuses HTML and Office files whose markup would fill the memory, before a parser sees them.

Size is counted in nodes: tags and attributes. A parsed node takes 100 to 300 bytes, however few
it takes in the file.
"""

import io
import re
import zipfile
from collections.abc import Iterator
from functools import partial
from itertools import chain

from countermark.errors import InputError
from countermark.files.reading import MAX_BYTES

MAX_UNPACKED_BYTES = 8 * MAX_BYTES
MAX_XML_BYTES = 3 * MAX_BYTES
MAX_NODES = 2_000_000
# Editing keeps Python objects for every node.
MAX_NODES_TO_EDIT = 1_000_000
# Editing holds several copies of the text, and objects for every word of the line that it is at.
MAX_CHARACTERS_TO_EDIT, MAX_LINE_TO_EDIT = 16_000_000, 500_000
# A workbook's rows are read one at a time, so this bounds the time and not the memory.
MAX_WORKBOOK_ELEMENTS = 16_000_000

_BLOCK_BYTES = 1 << 20
# White space, and the bytes of a byte-order mark in any encoding.
_BEFORE_XML = b" \t\r\n\0\xef\xbb\xbf\xfe\xff"
_ROW_OR_STRING = re.compile(
    rb"<((?:\w+:)?(?:row|si))\b[^<>/]*+>(?:[^<]++|<(?!/?(?:\w+:)?(?:row|si)\b))*+</\1>"
)
_STREAMED_PART = re.compile(rb"<(?:\w+:)?(?:worksheet|sst)\b")
_UNREAD_PART = re.compile(r"xl/(?:calcChain|pivotCache|drawings|comments|threadedComments)")
# openpyxl turns each node of the other parts, such as a style, into a large Python object.
_LOADED_NODE_WEIGHT = 4


def nodes_in(markup: bytes) -> int:
    """How many tags and attributes the markup has at most: it counts each "<" and "="."""
    return markup.count(b"<") + markup.count(b"=")


def check_nodes(name: str, count: int, limit: int) -> None:
    if count > limit:
        raise InputError(f"{name} has too much markup (over {limit:,} nodes): split it")


def check_text_to_edit(name: str, text: str) -> None:
    """Refuse a document whose text, or longest paragraph, is too long to mark in memory."""
    if len(text) > MAX_CHARACTERS_TO_EDIT:
        raise InputError(f"{name} has over {MAX_CHARACTERS_TO_EDIT:,} characters of text: split it")
    if max(map(len, text.split("\n"))) > MAX_LINE_TO_EDIT:
        raise InputError(
            f"{name} has a paragraph of over {MAX_LINE_TO_EDIT:,} characters: split it"
        )


def _check_bytes(name: str, size: int, limit: int) -> None:
    if size > limit:
        raise InputError(f"{name} unpacks to over {limit // 10**6} MB")


def is_xml(content: bytes) -> bool:
    """Whether a part opens like XML or is blank. Its name may be anything."""
    return content[:_BLOCK_BYTES].lstrip(_BEFORE_XML)[:1] in (b"", b"<")


def _xml_blocks(name: str, data: bytes) -> Iterator[tuple[str, bytes, bytes]]:
    """For each block of each XML part: the part's name, its first block, and this block."""
    with zipfile.ZipFile(io.BytesIO(data)) as package:
        _check_bytes(name, sum(it.file_size for it in package.infolist()), MAX_UNPACKED_BYTES)
        for member in package.infolist():
            with package.open(member) as part:
                if is_xml(first := part.read(_BLOCK_BYTES)):
                    blocks = chain([first], iter(partial(part.read, _BLOCK_BYTES), b""))
                    yield from ((member.filename, first, block) for block in blocks)


def checked_package(name: str, data: bytes, limit: int = MAX_NODES) -> io.BytesIO:
    """The ZIP file's bytes as a stream, unless its XML passes `limit` nodes or a limit of size."""
    nodes = size = 0
    for _, _, block in _xml_blocks(name, data):
        nodes, size = nodes + nodes_in(block), size + len(block)
        check_nodes(name, nodes, limit)
        _check_bytes(name, size, MAX_XML_BYTES)
    return io.BytesIO(data)


def checked_workbook(name: str, data: bytes) -> io.BytesIO:
    """`checked_package` for XLSX, whose rows are streamed and so may be far more."""
    elements = kept = 0
    for part, first, block in _xml_blocks(name, data):
        elements += block.count(b"<") - block.count(b"</")
        check_nodes(name, elements, MAX_WORKBOOK_ELEMENTS)
        if _STREAMED_PART.search(first, 0, 1024):
            # Once read, a row or a shared string leaves one empty element behind.
            rest = _ROW_OR_STRING.sub(b"<", block)
            kept += nodes_in(rest) - rest.count(b"</")
        elif not _UNREAD_PART.match(part):
            kept += _LOADED_NODE_WEIGHT * nodes_in(block)
        check_nodes(name, kept, MAX_NODES)
    return io.BytesIO(data)
