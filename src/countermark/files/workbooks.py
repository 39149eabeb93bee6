"""The rows of Excel files."""

import warnings
from collections.abc import Callable, Iterator
from functools import cache
from itertools import chain, islice, repeat
from pathlib import Path
from typing import Any

from countermark.errors import InputError
from countermark.files.formats import parsing
from countermark.files.headers import (
    HEADER_WITHIN_ROWS,
    are_short,
    check_not_a_title,
    is_header,
    no_such_field,
)
from countermark.files.markup_limits import checked_workbook
from countermark.files.tables import Row
from countermark.files.unpacking import content, unpacked_path

# Excel's own limit.
MAX_ROWS = 1 << 20


def _values(sheet: Any) -> Iterator[Any]:
    # Some programs state a wrong size, at which reading would stop.
    sheet.reset_dimensions()
    rows = sheet.iter_rows(values_only=True)
    yield from islice(rows, MAX_ROWS)
    if next(rows, None) is not None:
        raise InputError(f"it has a sheet of over {MAX_ROWS:,} rows")


def _is_formula(value: object) -> bool:
    return value.startswith("=") if isinstance(value, str) else hasattr(value, "ref")


def _cells(sheet: Any, results: Callable[[], Any]) -> Iterator[list[str]]:
    """A formula gives its last result. Some programs save any text after a "=" as one with none."""
    from openpyxl.utils.escape import unescape

    computed = None
    for number, values in enumerate(_values(sheet)):
        if not computed and any(map(_is_formula, values)):
            computed = islice(_values(results()[sheet.title]), number, None)
        pairs = zip(values, next(computed) if computed else values, strict=True)
        shown = (written if result is None else result for written, result in pairs)
        yield ["" if value is None else unescape(str(value)) for value in shown]


def _names_columns(cells: list[str], above: list[list[str]], field: str) -> bool:
    """A sheet leaves out the empty cells that end a row, so a post's row may be narrow."""
    width = len(cells) if are_short(cells) else max(map(len, [cells, *above]))
    own, *others = ([*row, *[""] * (width - len(row))] for row in [cells, *above])
    return is_header(own, others, field)


def excel_rows(path: Path, field: str) -> Iterator[Row]:
    """From every sheet that has the column."""
    import openpyxl

    name, data = str(unpacked_path(path)), content(path)

    @cache
    def book(*, data_only: bool = True) -> Any:
        # It warns of the styles and extensions that it would not save again.
        with parsing(name), warnings.catch_warnings(action="ignore"):
            file = checked_workbook(name, data)
            return openpyxl.load_workbook(file, read_only=True, data_only=data_only)

    others: list[list[str]] = []
    found = False
    for sheet in book(data_only=False).worksheets:
        rows, above = enumerate(_cells(sheet, book), start=1), list[list[str]]()
        for _, names in islice(rows, HEADER_WITHIN_ROWS):
            if _names_columns(names, above, field):
                found = True
                for number, cells in rows:
                    if number <= HEADER_WITHIN_ROWS:
                        check_not_a_title(names, [cells], field)
                    if "".join(cells).strip():
                        fields = dict(zip(names, chain(cells, repeat("")), strict=False))
                        yield Row(number, fields, number, sheet.title)
                break
            above.append(names)
        others += above
    if not found:
        raise InputError(f"it has {no_such_field('column', field, others)}")
