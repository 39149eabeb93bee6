"""The rows of CSV and Parquet files. A bad one does not stop the rest."""

import csv
import re
from collections import deque
from collections.abc import Iterator
from functools import cache
from itertools import chain, count, islice
from typing import Any, NamedTuple

from countermark.errors import InputError, needs_extra
from countermark.files.content import Row, is_prose
from countermark.files.formats import TSV
from countermark.files.headers import (
    DEFAULT_FIELD,
    HEADER_WITHIN_ROWS,
    check_not_a_title,
    is_header,
    no_such_field,
)
from countermark.files.reading import MAX_BYTES, NOT_TEXT, guessed_encoding, matching
from countermark.files.unpacking import Source, flaw, seekable

PARQUET_BATCH_ROWS, PARQUET_BATCH_BYTES = 256, 4_000_000

# Excel obeys this first line, and does not show it.
_DECLARED_SEPARATOR = re.compile(r'(?i)"?sep=([^\s"]|\t)"?\s*')
_SEPARATORS, _NO_SEPARATOR = ",;\t|", "\x1f"


class CsvRow(NamedTuple):
    """A row with what rewriting it needs: its `cells`, and its `written` form in the file.

    Only `written` is set for a title, the header and a blank row. `column` indexes `cells`.
    """

    written: str
    row: Row | None = None
    cells: tuple[str, ...] = ()
    separator: str = ""
    column: int = 0


def _decoded_lines(source: Source) -> Iterator[str]:
    """Lines that are not UTF-8 are read in the legacy encoding that fits the whole file."""
    encoding = cache(lambda: guessed_encoding(source.head()))
    for line in source.lines():
        # Within the limit on length, the only flaw is bytes that are not UTF-8.
        if flaw(line) and len(line) <= MAX_BYTES and (legacy := encoding()):
            line = line.encode(errors="surrogateescape").decode(legacy, "replace")
        yield line


class _Feed:
    """Lines for `csv.reader`. A stray quote swallows those after it, which are then given back."""

    def __init__(self, source: Source) -> None:
        self._fresh = enumerate(_decoded_lines(source), start=1)
        self._returned: deque[tuple[int, str]] = deque()
        self._last_returned = self._size = 0
        self.taken: list[tuple[int, str]] = []

    def __iter__(self) -> "_Feed":
        return self

    def __next__(self) -> str:
        self.taken.append(self._returned.popleft() if self._returned else next(self._fresh))
        self._size += len(line := self.taken[-1][1])
        if self._size > MAX_BYTES:
            raise csv.Error(f"over the limit of {MAX_BYTES:,} characters")
        return line

    def start_record(self) -> None:
        self.taken, self._size = [], 0

    def rewind(self) -> None:
        """Give back every line of this record."""
        self._returned.extendleft(reversed(self.taken))

    @property
    def written(self) -> str:
        return "".join(line for _, line in self.taken)

    def give_back(self) -> int:
        """After a bad record, queue its later lines to be read again as records of their own.

        Its first line is dropped. So are those that were already read twice, but for its last,
        which keeps the time linear. Returns the number of the last line that is dropped.
        """
        lost = max(self.taken[0][0], min(self._last_returned, self.taken[-1][0] - 1))
        self._returned.extendleft(line for line in reversed(self.taken) if line[0] > lost)
        self._last_returned = max(self._last_returned, self.taken[-1][0] - 1)
        return lost


def _cells(line: str, separator: str) -> list[str]:
    try:
        return next(csv.reader([line], delimiter=separator, strict=True), [])
    except csv.Error:
        return []


def _header(feed: _Feed, field: str | None, separators: str) -> tuple[list[str], str, int]:
    """The columns' names, the separator under which one of them is `field`, and their row.

    With no `field` and no column of the default name, there are no names, and the row is 0.
    """
    above: dict[str, list[list[str]]] = {separator: [] for separator in separators}
    for line in islice(feed, HEADER_WITHIN_ROWS):
        if len(feed.taken) == 1 and (declared := _DECLARED_SEPARATOR.fullmatch(line)):
            above = {declared[1]: []}
            continue
        for separator, rows in above.items():
            if is_header(cells := _cells(line, separator), rows, field or DEFAULT_FIELD):
                return cells, separator, len(rows) + 1
            rows.append(cells)
    if "\0" in feed.written or flaw(feed.written):
        raise InputError(f"it has no column {field or DEFAULT_FIELD!r}, and is {NOT_TEXT}")
    if field is None:
        feed.rewind()
        return [], max(above, key=lambda it: sum(len(cells) > 1 for cells in above[it])), 0
    # Commas come last, since titles and texts have them too.
    tried = chain.from_iterable(above[it] for it in sorted(above, key=",".__eq__))
    raise InputError(f"it has {no_such_field('column', field, tried)}")


def parsed_csv(source: Source, field: str | None) -> Iterator[CsvRow]:
    """All of a CSV file, for reading and rewriting alike."""
    csv.field_size_limit(MAX_BYTES)
    feed = _Feed(source)
    separators = "\t,;|" if source.format is TSV else _SEPARATORS
    names, separator, header_row = _header(feed, field, separators)
    if len(names) == 1 and separator != "\t":
        # Nothing shows which separator was meant, and so which signs were left unquoted.
        separator = _NO_SEPARATOR
    titles = feed.taken[:-1] if names and not field else ()
    yield from (CsvRow("", Row(at, {"": line}, at)) for at, line in titles if is_prose(line))
    yield CsvRow(feed.written if names else "")
    field = field or DEFAULT_FIELD
    column = names.index(matching(names, field)[0]) if names else 0
    spaced = len(names) > 1 and all(name.startswith(" ") for name in names[1:])
    # Without a header the separator is a guess, so quotes cannot be judged.
    reader = csv.reader(feed, delimiter=separator, skipinitialspace=spaced, strict=bool(names))
    for row in count(header_row + 1):
        feed.start_record()
        try:
            cells = next(reader)
        except StopIteration:
            return
        except csv.Error as error:
            (number, line), lost = feed.taken[0], feed.give_back()
            del feed.taken[1:]
            if separator != "\t" or lost > number:
                extent = f", up to line {lost}" if lost > number else ""
                reason = str(error).replace(f"'{separator}'", "a separator")
                yield CsvRow(line, Row(number, f"not valid CSV ({reason}){extent}", row))
                continue
            # Many programs write tabs between cells and take no notice of quotes.
            cells = line.rstrip("\r\n").split("\t")
        (number, line), written = feed.taken[0], feed.written
        if row <= HEADER_WITHIN_ROWS:
            check_not_a_title(names, (_cells(line, sign) for sign in _SEPARATORS), field)
        if not (joined := "".join(cells)).strip():
            yield CsvRow(written)
        elif not names:
            yield CsvRow(written, Row(number, flaw(joined) or {"": separator.join(cells)}, row))
        elif any(cell.strip() for cell in cells[len(names) :]):
            problem = "more cells than the header has: text with a separator needs quotes"
            yield CsvRow(written, Row(number, problem, row))
        else:
            fields = flaw(joined) or dict(zip(names, cells, strict=False))
            yield CsvRow(written, Row(number, fields, row), tuple(cells), separator, column)


def csv_rows(source: Source, field: str | None) -> Iterator[Row]:
    return (it.row for it in parsed_csv(source, field) if it.row)


def _parquet_columns(table: Any, field: str | None) -> tuple[list[str], tuple[str, ...]]:
    """The columns to load, and entries of `unread` for the binary ones, which may be pictures.

    They are the text and the id, and without a `field` all other strings too.
    """
    names, wanted = table.schema_arrow.names, field or DEFAULT_FIELD
    columns = matching(names, wanted) or matching(names, re.split(r"[./\[]", wanted)[0])
    if field and not columns:
        raise InputError(f"it has {no_such_field('column', field, [names])}")
    columns += matching(names, "id")
    unread = []
    for leaf in () if field else table.schema:
        if leaf.physical_type == "BYTE_ARRAY" and leaf.path.partition(".")[0] not in columns:
            if leaf.logical_type.type != "NONE":
                columns.append(leaf.path)
            else:
                unread.append(f"column {leaf.path!r}: it is binary. If it is text, use --field")
    return list(dict.fromkeys(columns)) or names, tuple(unread)


def parquet_rows(source: Source, field: str | None) -> Iterator[Row]:
    """The rows of a Parquet file, a batch at a time. A damaged row group is one bad row."""
    with needs_extra("tables"):
        from pyarrow import ArrowException, parquet
    with (
        seekable(source) as file,
        parquet.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False) as table,
    ):
        columns, unread = _parquet_columns(table, field)
        position = 0
        for number in range(table.num_row_groups):
            group = table.metadata.row_group(number)
            end = position + group.num_rows
            fitting = PARQUET_BATCH_BYTES * group.num_rows // max(1, group.total_byte_size)
            size = min(PARQUET_BATCH_ROWS, fitting + 1)
            try:
                for batch in table.iter_batches(size, [number], columns, use_threads=False):
                    for at, fields in enumerate(batch.to_pylist(), start=position + 1):
                        yield Row(at, fields, unit="row", unread=unread)
                    position += len(batch)
            except (ArrowException, OSError, UnicodeDecodeError):
                yield Row(position + 1, f"damaged or not UTF-8, up to row {end}", unit="row")
            position = end
