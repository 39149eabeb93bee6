"""A copy of a file with its texts changed and everything else as it was.

Each table is rewritten from the parse that reads it, so the two agree on which strings are texts.
"""

import io
import json
import json.scanner
import re
from codecs import BOM_UTF8, BOM_UTF16_BE, BOM_UTF16_LE
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

from countermark.errors import InputError
from countermark.files import formats
from countermark.files.reading import NOT_TEXT, decode, matching
from countermark.files.records import records, texts
from countermark.files.rewritable import styled_file
from countermark.files.structured import json_records, selected
from countermark.files.styled.file import StyledFile
from countermark.files.tables import CsvRow, parsed_csv
from countermark.files.unpacking import Source, flaw, opened, unpacked_name

Change = Callable[[str], str]

_PROSE = (formats.TEXT, formats.MARKDOWN, formats.RST)
_ROW_END = ("", "\r", "\n")


class _Located(str):
    """A JSON string that knows its `span` in the source, quotes included."""

    span: tuple[int, int]


def _located_json(source: str) -> Any:
    """`json.loads`, with every string value as a `_Located`."""
    decoder: Any = json.JSONDecoder()
    scan_string = decoder.parse_string

    def parse_string(text: str, start: int, strict: bool) -> tuple[str, int]:
        value, end = scan_string(text, start, strict)
        located = _Located(value)
        located.span = start - 1, end
        return located, end

    # The scanner in C takes no notice of `parse_string`.
    decoder.parse_string = parse_string
    decoder.scan_once = json.scanner.py_make_scanner(decoder)  # type: ignore[attr-defined]
    return decoder.decode(source.replace("\ufeff", " ", source.startswith("\ufeff")))


def _json_texts(source: str, field: str) -> list[_Located]:
    found = [selected(row, field) for row in json_records(_located_json(source), field)]
    if any(len(values) != 1 or not isinstance(values[0], str) for values in found):
        raise InputError(f"to be rewritten, the field {field!r} must be one string in each record")
    return [values[0] for values in found]


def _spliced(source: str, field: str, change: Change) -> str:
    """Writing the JSON anew would respell its numbers and its layout."""
    edits = [
        (old.span, new) for old in _json_texts(source, field) if (new := change(str(old))) != old
    ]
    parts, done = [], 0
    for (start, end), new in sorted(edits):
        parts += [source[done:start], json.dumps(new, ensure_ascii=source.isascii())]
        done = end
    return "".join([*parts, source[done:]])


def _json_lines(source: Source, field: str, change: Change) -> Iterator[str]:
    return (line if line.isspace() else _spliced(line, field, change) for line in source.lines())


def _json(source: Source, field: str, change: Change) -> Iterator[str]:
    if (first := next(records([Path(source.file)], field))).position is None:
        return iter([first.text])
    try:
        json.loads(source.head())
    except ValueError:
        return _json_lines(source, field, change)
    return iter([_spliced("".join(source.lines()), field, change)])


def _quoted(cell: str) -> str:
    return '"' + cell.replace('"', '""') + '"'


def _cell_span(row: CsvRow) -> tuple[int, int]:
    """Where the row's text stands in its written form. Each cell is there quoted, or as it is."""
    written, start, end = row.written, 0, -1
    for cell in row.cells[: row.column + 1]:
        padded = len(written) - len(written[end + 1 :].lstrip(" "))
        start, end = next(
            (at, at + len(form))
            for at in (end + 1, padded)
            for form in (_quoted(cell), cell)
            if written.startswith(form, at)
            and written[at + len(form) :][:1] in (row.separator, *_ROW_END)
        )
    return start, end


def _csv(source: Source, field: str, change: Change) -> Iterator[str]:
    # Excel takes a file without its byte-order mark for another encoding.
    yield "\ufeff" if source.head(3).startswith((BOM_UTF8, BOM_UTF16_BE, BOM_UTF16_LE)) else ""
    for row in parsed_csv(source, field):
        if not row.cells or (new := change(old := row.cells[row.column])) == old:
            yield row.written
            continue
        start, end = _cell_span(row)
        # Many readers of tab-separated files take no notice of quotes.
        bare = row.separator == "\t" and end - start == len(old)
        cell = new if bare and not re.search(r'^"|[\t\r\n]', new) else _quoted(new)
        yield row.written[:start] + cell + row.written[end:]


def _check_is_flat(path: Path, field: str) -> None:
    from pyarrow import parquet, types

    schema = parquet.read_schema(path)
    if not (names := matching(schema.names, field)) or types.is_nested(schema.field(names[0]).type):
        raise InputError(f"to be rewritten, {field!r} must be a column of strings")


def _parquet(path: Path, field: str, change: Change) -> bytes:
    import pyarrow
    from pyarrow import parquet

    sink, changed = io.BytesIO(), map(change, texts([path], field))
    with (
        parquet.ParquetFile(path) as table,
        parquet.ParquetWriter(sink, schema := table.schema_arrow) as writer,
    ):
        place = schema.get_field_index(matching(schema.names, field)[0])
        for batch in table.iter_batches(batch_size=4096):
            column = pyarrow.array(list(islice(changed, len(batch)))).cast(schema.types[place])
            writer.write_batch(batch.set_column(place, schema.field(place), column))
    return sink.getvalue()


_TABLES = {
    formats.JSON_LINES: _json_lines,
    formats.JSON: _json,
    formats.CSV: _csv,
    formats.TSV: _csv,
}


def copy_name(name: Path) -> Path | None:
    """Copies come out unpacked, and a PDF as its text. None for a file of any other kind."""
    name = Path(unpacked_name(str(name)))
    format = formats.declared_format(name.name) if name.suffix else formats.TEXT
    if format is formats.PDF:
        return name.with_name(name.name + formats.TEXT.suffixes[0])
    return name if format in (*_TABLES, formats.PARQUET, *_PROSE, *formats.STYLED) else None


def _original(path: Path) -> Source:
    """The file in the format that its name gives, which its copy will have."""
    source = opened(path)
    named = formats.format_named(source.name)
    if source.format is not named and (source.format.binary or source.format.member):
        raise InputError(f"{path} is not in the format that its name gives: rename it")
    return replace(source, format=named)


def originals(paths: Iterable[Path], field: str) -> Iterator[str]:
    """The texts that `changed_copy` will change. A file that it could garble is refused.

    That is one whose encoding would have to be guessed, or whose field is not one string.
    """
    for path in paths:
        source = _original(path)
        if source.format in _PROSE:
            yield decode(source.name, source.data())
            continue
        yield from texts([path], field)
        if source.format in _TABLES:
            if any(map(flaw, source.lines())):
                raise InputError(f"{path} is {NOT_TEXT}")
            deque(_TABLES[source.format](source, field, str), maxlen=0)
        elif source.format is formats.PARQUET:
            _check_is_flat(path, field)


def as_styled(path: Path) -> StyledFile | None:
    source = _original(path)
    return styled_file(source.name, source.data()) if source.format in formats.STYLED else None


def changed_copy(path: Path, field: str, change: Change) -> Iterator[bytes]:
    """For a file that has a `copy_name`, and that `originals` accepts."""
    if (source := _original(path)).format is formats.PARQUET:
        return iter([_parquet(path, field, change)])
    if file := as_styled(path):
        return iter([file.saved_with(change(file.text))])
    table = _TABLES.get(source.format)
    parts = table(source, field, change) if table else map(change, originals([path], field))
    # A lone surrogate can only stand in a JSON string, where this is its escape.
    return (part.encode(errors="backslashreplace") for part in parts)
