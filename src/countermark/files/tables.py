"""The rows of CSV and Parquet files. A bad one does not stop the rest."""

import csv
import re
from collections import deque
from collections.abc import Iterator, Mapping
from itertools import chain, count, islice
from pathlib import Path
from typing import Any, NamedTuple

from countermark.errors import InputError, needs_extra
from countermark.files.headers import (
    HEADER_WITHIN_ROWS,
    check_not_a_title,
    is_header,
    no_such_field,
)
from countermark.files.reading import MAX_BYTES, NOT_TEXT, matching
from countermark.files.unpacking import flaw, lines, unpacked_path

PARQUET_BATCH_ROWS, PARQUET_BATCH_BYTES = 256, 4_000_000

# Excel obeys this first line, and does not show it.
_DECLARED_SEPARATOR = re.compile(r'(?i)"?sep=([^\s"]|\t)"?\s*')
_SEPARATORS, _NO_SEPARATOR = ",;\t|", "\x1f"


class Row(NamedTuple):
    position: int
    # Or what is wrong with them.
    fields: Mapping[str, Any] | str
    # Where a spreadsheet shows it. A CSV row may take several lines.
    row: int | None = None
    sheet: str | None = None
    # Where the text stands in a line of CSV.
    separator: str = ""
    column: int = 0


class _Feed:
    """Lines for `csv.reader`. A stray quote swallows those after it, which are then given back."""

    def __init__(self, path: Path) -> None:
        self._fresh = enumerate(lines(path), start=1)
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

    def give_back(self) -> int:
        """Returns the last line that is lost. None is read three times, which bounds the time."""
        lost = max(self.taken[0][0], min(self._last_returned, self.taken[-1][0] - 1))
        self._returned.extendleft(line for line in reversed(self.taken) if line[0] > lost)
        self._last_returned = max(self._last_returned, self.taken[-1][0] - 1)
        return lost


def _cells(line: str, separator: str) -> list[str]:
    try:
        return next(csv.reader([line], delimiter=separator, strict=True), [])
    except csv.Error:
        return []


def _header(feed: _Feed, field: str, separators: str) -> tuple[list[str], str, int]:
    """The columns' names, the separator under which one of them is `field`, and their row."""
    above: dict[str, list[list[str]]] = {separator: [] for separator in separators}
    for line in islice(feed, HEADER_WITHIN_ROWS):
        if len(feed.taken) == 1 and (declared := _DECLARED_SEPARATOR.fullmatch(line)):
            above = {declared[1]: []}
            continue
        for separator, rows in above.items():
            if is_header(cells := _cells(line, separator), rows, field):
                return cells, separator, len(rows) + 1
            rows.append(cells)
    if "\0" in (opening := "".join(line for _, line in feed.taken)) or flaw(opening):
        raise InputError(f"it has no column {field!r}, and is {NOT_TEXT}")
    # Commas come last, since titles and texts have them too.
    tried = chain.from_iterable(above[it] for it in sorted(above, key=",".__eq__))
    raise InputError(f"it has {no_such_field('column', field, tried)}")


def csv_rows(path: Path, field: str) -> Iterator[Row]:
    csv.field_size_limit(MAX_BYTES)
    feed, tabbed = _Feed(path), unpacked_path(path).suffix.lower() == ".tsv"
    names, separator, header_row = _header(feed, field, "\t,;|" if tabbed else _SEPARATORS)
    if len(names) == 1 and separator != "\t":
        # Nothing shows which separator was meant, and so which signs were left unquoted.
        separator = _NO_SEPARATOR
    column = names.index(matching(names, field)[0])
    spaced = len(names) > 1 and all(name.startswith(" ") for name in names[1:])
    reader = csv.reader(feed, delimiter=separator, skipinitialspace=spaced, strict=True)
    for row in count(header_row + 1):
        feed.start_record()
        try:
            cells = next(reader)
        except StopIteration:
            return
        except csv.Error as error:
            (number, line), lost = feed.taken[0], feed.give_back()
            if separator != "\t" or lost > number:
                extent = f", up to line {lost}" if lost > number else ""
                reason = str(error).replace(f"'{separator}'", "a separator")
                yield Row(number, f"not valid CSV ({reason}){extent}", row)
                continue
            # Many programs write tabs between cells and take no notice of quotes.
            cells = line.rstrip("\r\n").split("\t")
        number, line = feed.taken[0]
        if row <= HEADER_WITHIN_ROWS:
            check_not_a_title(names, (_cells(line, sign) for sign in _SEPARATORS), field)
        if any(cell.strip() for cell in cells[len(names) :]):
            problem = "more cells than the header has: text with a separator needs quotes"
            yield Row(number, problem, row)
        elif (joined := "".join(cells)).strip():
            fields = flaw(joined) or dict(zip(names, cells, strict=False))
            yield Row(number, fields, row, None, separator, column)


def parquet_rows(path: Path, field: str) -> Iterator[Row]:
    with needs_extra("tables"):
        from pyarrow import ArrowException, parquet
    with parquet.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False) as table:
        if not (columns := matching(table.schema_arrow.names, field)):
            problem = no_such_field("column", field, [table.schema_arrow.names])
            raise InputError(f"it has {problem}")
        columns = list(dict.fromkeys(columns + matching(table.schema_arrow.names, "id")))
        position = 0
        for number in range(table.num_row_groups):
            group = table.metadata.row_group(number)
            end = position + group.num_rows
            fitting = PARQUET_BATCH_BYTES * group.num_rows // max(1, group.total_byte_size)
            size = min(PARQUET_BATCH_ROWS, fitting + 1)
            try:
                for batch in table.iter_batches(size, [number], columns, use_threads=False):
                    yield from map(Row, count(position + 1), batch.to_pylist())
                    position += len(batch)
            except (ArrowException, OSError, UnicodeDecodeError):
                yield Row(position + 1, f"damaged or not UTF-8, up to row {end}")
            position = end
