"""The documents in files and folders, one at a time. A bad one does not stop the rest.

Finding the records is cheap and must go in order. Reading one can be left to another process.
"""

import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

from countermark.errors import CountermarkError, InputError
from countermark.files.documents import ScanError, text_in
from countermark.files.headers import no_such_field
from countermark.files.reading import (
    JSON_LINES,
    MAX_BYTES,
    display_name,
    encoding_of,
    matching,
    read_bytes,
)
from countermark.files.tables import Row, csv_rows, parquet_rows
from countermark.files.unpacking import content, flaw, head, lines, unpacked_path
from countermark.files.workbooks import excel_rows

# How each kind of table is read, and what its positions count.
_TABLES = {
    **dict.fromkeys((".csv", ".tsv"), (csv_rows, "line")),
    **dict.fromkeys((".xlsx", ".xlsm"), (excel_rows, "row")),
    ".parquet": (parquet_rows, "row"),
}
# Settings files have arrays of objects too, but with shorter strings.
_PROSE_WORDS = 12
_OBJECT_ON_A_LINE = re.compile(r"\s*\{[^\r\n]*\}[ \t]*[\r\n]")


@dataclass(frozen=True)
class Record:
    """`position` counts lines of JSONL and CSV, and rows of other tables, from 1.

    `row` and `sheet` are where a spreadsheet shows it. Where `error` is set, it names the place and
    `text` is empty. `scan` holds pages without text, which only a key for pages can read.
    """

    file: str
    position: int | None = None
    id: str | None = None
    text: str = ""
    error: str | None = None
    scan: str | None = None
    row: int | None = None
    sheet: str | None = None

    @property
    def place(self) -> str:
        """As a person would look it up."""
        if self.row:
            sheet = f", sheet {self.sheet}" if self.sheet else ""
            return f"{self.file}{sheet}, row {self.row}"
        return f"{self.file}:{self.position}" if self.position else self.file


class JsonLine(NamedTuple):
    file: str
    number: int
    text: str


# A path stands for a file that is one document.
Unread = Record | JsonLine | Path


def _record(file: str, row: Row, field: str, unit: str = "line") -> Record:
    position, fields = row.position, row.fields
    if not isinstance(fields, str):
        text, label = (
            fields[name] if name in fields else next(map(fields.get, matching(fields, name)), None)
            for name in (field, "id")
        )
        # Some writers of Parquet do not mark their strings as such.
        if isinstance(text, bytes):
            text = text.decode(errors="surrogateescape")
            fields = flaw(text) or fields
        if not isinstance(text, str):
            absent = row.row is None and not matching(fields, field)
            fields = (
                no_such_field("field", field, [fields])
                if absent
                else f"no text in the field {field!r}"
            )
        elif not isinstance(fields, str):
            label = label.decode(errors="backslashreplace") if isinstance(label, bytes) else label
            label = None if label is None else str(label)
            return Record(file, position, label, text, row=row.row, sheet=row.sheet)
    error = f"{file}, {unit} {position}: {fields}"
    return Record(file, position, error=error, row=row.row, sheet=row.sheet)


def _json_lines(path: Path) -> Iterator[JsonLine]:
    file = str(path)
    for number, line in enumerate(lines(path), start=1):
        if not line.isspace():
            yield JsonLine(file, number, line)


def _tables(whole: Any) -> list[list[Any]]:
    """The arrays that lie in no other array."""
    values = [whole]
    for value in values:
        values += value.values() if isinstance(value, dict) else ()
    return [it for it in values if isinstance(it, list)]


def json_records(whole: Any, field: str) -> list[Any]:
    """An object that has the field, or else the items of each array in which any has it."""
    if isinstance(whole, dict) and matching(whole, field):
        return [whole]
    return [
        item
        for items in _tables(whole)
        if any(isinstance(it, dict) and matching(it, field) for it in items)
        for item in items
    ]


def _holds_prose(item: Any) -> bool:
    texts = (it for it in item.values() if isinstance(it, str)) if isinstance(item, dict) else ()
    return any(len(text.split(maxsplit=_PROSE_WORDS)) > _PROSE_WORDS for text in texts)


def _json_file(path: Path, field: str) -> Iterable[Unread]:
    """Corpora ship JSON Lines under this name, and exports an array. Other JSON is plain text."""
    data = head(path)
    try:
        whole = json.loads(data)
    except (ValueError, RecursionError) as error:
        text = data.decode(encoding_of(data), "replace").removeprefix("\ufeff")
        if _OBJECT_ON_A_LINE.match(text):
            return _json_lines(path)
        if len(data) > MAX_BYTES:
            raise InputError("it is too large for one JSON value: write JSON Lines") from None
        if f'"{field}":'.lower() in text.lower():
            raise InputError(f"it is not valid JSON: {error}") from None
        return [path]
    if not (items := json_records(whole, field)):
        # Read as one text, an export's escapes would hide the marks in its rows.
        for item in chain.from_iterable(_tables(whole)):
            if _holds_prose(item):
                raise InputError(f"it has {no_such_field('field', field, [item])}")
        return [path]
    rows = (Row(at, it if isinstance(it, dict) else {}) for at, it in enumerate(items, start=1))
    return (_record(str(path), row, field, "row") for row in rows)


def document_record(name: str, data: bytes) -> Record:
    """A file that is one document, in the format that its name gives."""
    return Record(name, text=text_in(name, data))


def _document(path: Path) -> Record:
    inner = unpacked_path(path)
    data = read_bytes(path) if inner == path else content(path)
    return replace(document_record(display_name(inner), data), file=str(path))


def _unreadable(path: Path, error: Exception) -> Record:
    reason = getattr(error, "strerror", None) or str(error).partition("\n")[0]
    named = reason.startswith(str(unpacked_path(path)) + " ")
    return Record(str(path), error=reason if named else f"cannot read {path}: {reason}")


def _contents(path: Path, field: str) -> Iterator[Unread]:
    suffix = unpacked_path(path).suffix.lower()
    try:
        if path.is_dir():
            yield Record(str(path), error=f"{path} is a folder with no file that can be read")
        elif suffix in JSON_LINES:
            yield from _json_lines(path)
        elif suffix == ".json":
            yield from _json_file(path, field)
        elif suffix in _TABLES:
            rows, unit = _TABLES[suffix]
            yield from (_record(str(path), it, field, unit) for it in rows(path, field))
        else:
            yield path
    except Exception as error:
        # Each unpacker has errors of its own for a damaged file.
        yield _unreadable(path, error)


def unread(path: Path, field: str) -> Iterator[Unread]:
    """One item for each record of a file, and at least one."""
    found = _contents(path, field)
    yield next(found, Record(str(path), error=f"{path} holds no records"))
    yield from found


def read(item: Unread, field: str) -> Record:
    if isinstance(item, JsonLine):
        try:
            # Joining files leaves their byte-order marks at the starts of lines.
            fields = flaw(item.text) or {**json.loads(item.text.removeprefix("\ufeff"))}
        except (ValueError, TypeError, RecursionError):
            fields = "not a JSON object on one line"
        return _record(item.file, Row(item.number, fields), field)
    if isinstance(item, Record):
        return item
    try:
        return _document(item)
    except ScanError as error:
        return Record(str(item), error=str(error), scan=error.scan)
    except CountermarkError as error:
        return Record(str(item), error=str(error))
    except Exception as error:
        return _unreadable(item, error)


def _entries(folder: Path) -> list[Path]:
    # Office hides its lock files in its own way.
    visible = sorted((it for it in folder.glob("[!.]*") if it.name[:2] != "~$"), key=str)
    # A pipe would be read for ever. A broken link stays, to be reported.
    return [it for it in visible if not (it.is_fifo() or (it.is_symlink() and it.is_dir()))]


def files(paths: Iterable[Path]) -> Iterator[Path]:
    """Folders give their files in order of name, leaving out hidden ones and linked folders."""
    for path in paths:
        # An empty or unreadable folder is passed on as it is, to be reported like a bad file.
        yield from files(inside) if (inside := _entries(path)) else [path]


def records(paths: Iterable[Path], field: str = "text") -> Iterator[Record]:
    return (read(item, field) for path in files(paths) for item in unread(path, field))


def texts(paths: Iterable[Path], field: str = "text") -> Iterator[str]:
    """For callers that need every document: the first bad one raises."""
    for record in records(paths, field):
        if record.error:
            raise InputError(record.error)
        yield record.text
