"""A file again, with its texts changed and everything else as it was."""

import io
import json
import re
from codecs import BOM_UTF8, BOM_UTF16_BE, BOM_UTF16_LE
from collections.abc import Callable, Iterator
from itertools import chain, islice, pairwise
from pathlib import Path
from typing import Any

from countermark.files.formats import WEB_PAGES
from countermark.files.reading import JSON_LINES, matching
from countermark.files.records import json_records, records, texts
from countermark.files.rewritable import styled_file
from countermark.files.styled.file import StyledFile
from countermark.files.tables import Row, csv_rows
from countermark.files.unpacking import head, lines, unpacked_path

Change = Callable[[str], str]

PROSE = ("", ".txt", ".text", ".md", ".markdown", ".rst")
STYLED = (*WEB_PAGES, ".docx")

_STRING = r'"(?:[^"\\]++|\\.)*+"'
_JSON_PART = re.compile(rf"[\[\]{{}}]|({_STRING})(?:(\s*:\s*)({_STRING}))?")


def _spliced(source: str, whole: Any, field: str, change: Change) -> str:
    """Writing the JSON anew would respell its numbers and its layout."""
    rows = json_records(whole, field)
    changed = {old: change(old) for old in (row[matching(row, field)[0]] for row in rows)}
    # The brackets that are open within a record.
    in_record = re.compile(r"\{" if rows[0] is whole else r"\{*\[\{").fullmatch
    escaped, brackets = source.isascii(), ""

    def part(found: re.Match[str]) -> str:
        nonlocal brackets
        name, colon, value = found.groups()
        if not name:
            brackets = brackets + found[0] if found[0] in "[{" else brackets[:-1]
        elif value and in_record(brackets) and matching([json.loads(name)], field):
            old = json.loads(value)
            if (new := changed.get(old, old)) != old:
                return f"{name}{colon}{json.dumps(new, ensure_ascii=escaped)}"
        return found[0]

    return _JSON_PART.sub(part, source)


def _json_lines(path: Path, field: str, change: Change) -> Iterator[str]:
    for line in lines(path):
        row = line.strip() and json.loads(line.removeprefix("\ufeff"))
        yield _spliced(line, row, field, change) if row else line


def _json(path: Path, field: str, change: Change) -> Iterator[str]:
    if (first := next(records([path], field))).position is None:
        return iter([first.text])
    try:
        whole = json.loads(head(path))
    except ValueError:
        return _json_lines(path, field, change)
    return iter([_spliced("".join(lines(path)), whole, field, change)])


def _quoted(cell: str) -> str:
    return '"' + cell.replace('"', '""') + '"'


def _with_cell(row: str, old: str, new: str, separator: str, column: int) -> str:
    sign = re.escape(separator)
    before = rf'(?:(?: *(?:"[^"]*+")++|[^{sign}]*+){sign}){{{column}}}'
    own = rf" *?({re.escape(_quoted(old))}|{re.escape(old)})(?![^{sign}\r\n])"
    cell = re.match(before + own, row)
    assert cell
    # Many readers of tab-separated files take no notice of quotes.
    bare = cell[1] == old and separator == "\t" and not re.search(r'^"|[\t\r\n]', new)
    return row[: cell.start(1)] + (new if bare else _quoted(new)) + row[cell.end(1) :]


def _csv(path: Path, field: str, change: Change) -> Iterator[str]:
    # Excel takes a file without its byte-order mark for another encoding.
    yield "\ufeff" if head(path).startswith((BOM_UTF8, BOM_UTF16_BE, BOM_UTF16_LE)) else ""
    raw, taken = lines(path), 0
    rows = chain(csv_rows(path, field), [Row(0, "")])
    for own, (following, *_) in pairwise(rows):
        number, cells = own.position, own.fields
        assert not isinstance(cells, str)
        yield from islice(raw, number - 1 - taken)
        row, taken = "".join(islice(raw, following - number if following else None)), following - 1
        if (new := change(old := cells[matching(cells, field)[0]])) != old:
            row = _with_cell(row, old, new, own.separator, own.column)
        yield row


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


_TABLES = {**dict.fromkeys(JSON_LINES, _json_lines), ".json": _json, ".csv": _csv, ".tsv": _csv}


def copy_name(name: Path) -> Path | None:
    """Copies come out unpacked, and a PDF as its text. None for a file of any other kind."""
    name = unpacked_path(name)
    if (suffix := name.suffix.lower()) == ".pdf":
        return name.with_name(f"{name.name}.txt")
    return name if suffix in (*_TABLES, ".parquet", *PROSE, *STYLED) else None


def as_styled(path: Path) -> StyledFile | None:
    inner = unpacked_path(path)
    return styled_file(str(inner), head(path)) if inner.suffix.lower() in STYLED else None


def changed_copy(path: Path, field: str, change: Change) -> Iterator[bytes]:
    """For a file that has a `copy_name`, and whose every record can be read."""
    if (suffix := unpacked_path(path).suffix.lower()) == ".parquet":
        return iter([_parquet(path, field, change)])
    if file := as_styled(path):
        return iter([file.saved_with(change(file.text))])
    table = _TABLES.get(suffix)
    parts = table(path, field, change) if table else map(change, texts([path]))
    # A lone surrogate can only stand in a JSON string, where this is its escape.
    return (part.encode(errors="backslashreplace") for part in parts)
