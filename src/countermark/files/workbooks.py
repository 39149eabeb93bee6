"""The rows of every sheet of a workbook: XLSX, ODS or XLS."""

import io
import re
import warnings
import zipfile
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from itertools import chain, islice, repeat
from typing import Any

from countermark.errors import InputError
from countermark.files.content import Content, Embedded, Row, is_prose
from countermark.files.formats import parsing
from countermark.files.headers import (
    DEFAULT_FIELD,
    HEADER_WITHIN_ROWS,
    are_short,
    check_not_a_title,
    is_header,
    no_such_field,
)
from countermark.files.markup_limits import checked_workbook
from countermark.files.office import odf_line
from countermark.files.office_package import Package
from countermark.files.unpacking import Source

# Excel's own limits.
MAX_ROWS, MAX_COLUMNS = 1 << 20, 1 << 14

# Comments, text boxes and pictures, which lie in no cell.
_OUTSIDE_CELLS = re.compile(
    r"xl/(comments|threadedComments/|drawings/drawing).*\.xml|(xl/media|xl/embeddings|Pictures)/.+"
)
_ODF_TABLE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"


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


def _sheet_rows(
    sheets: Iterable[tuple[str, Iterable[list[str]]]], field: str | None
) -> Iterator[Row]:
    """With no `field`, a row that has no column of the default name gives all its cells."""
    others: list[list[str]] = []
    found, wanted = False, field or DEFAULT_FIELD
    for title, sheet in sheets:
        rows, above, names = enumerate(sheet, start=1), list[list[str]](), None
        for _, cells in islice(rows, HEADER_WITHIN_ROWS):
            if _names_columns(cells, above, wanted):
                found, names = True, cells
                break
            above.append(cells)
        others += above
        if not field:
            titles = (it for it in enumerate(above, 1) if not names or any(map(is_prose, it[1])))
            for number, cells in chain(titles, () if names else rows):
                if "".join(cells).strip():
                    yield Row(number, {"": cells}, number, title, "row")
        for number, cells in rows if names else ():
            assert names
            if number <= HEADER_WITHIN_ROWS:
                check_not_a_title(names, [cells], wanted)
            if "".join(cells).strip():
                # A cell may lie beyond the header, or under a name that is blank or repeated.
                fields: dict[str, Any] = dict(zip(names, chain(cells, repeat("")), strict=False))
                if unnamed := [it for it in cells if is_prose(it) and it not in fields.values()]:
                    fields["(unnamed)"] = unnamed
                yield Row(number, fields, number, title, "row")
    if field and not found:
        raise InputError(f"it has {no_such_field('column', field, others)}")


def _outside_cells(data: bytes, text: str = "") -> Iterator[Content]:
    """One more document for all the comments, text boxes and pictures, if there are any."""
    with zipfile.ZipFile(io.BytesIO(data)) as package:
        names = list(filter(_OUTSIDE_CELLS.fullmatch, package.namelist()))
        files = [Embedded(name, package.read(name)) for name in names if not name.endswith("/")]
    # A drawing that only places a chart has no text.
    files = [it for it in files if "/drawings/" not in it.name or b":t>" in it.data]
    return iter([Content(text, tuple(files))] if files or text else [])


def excel_rows(source: Source, field: str | None) -> Iterator[Row | Content]:
    import openpyxl

    name, data = source.name, source.data()
    # Sheets are parsed lazily, and it then warns of extensions that it would not save again.
    warnings.filterwarnings("ignore", module=r"openpyxl\.worksheet\._reader")

    @cache
    def book(*, data_only: bool = True) -> Any:
        # It warns of the styles and extensions that it would not save again.
        with parsing(name), warnings.catch_warnings(action="ignore"):
            file = checked_workbook(name, data)
            return openpyxl.load_workbook(file, read_only=True, data_only=data_only)

    sheets = book(data_only=False).worksheets
    yield from () if field else _outside_cells(data)
    yield from _sheet_rows(((it.title, _cells(it, book)) for it in sheets), field)


def _repeats(element: Any, what: str) -> int:
    return int(element.get(f"{_ODF_TABLE}number-{what}-repeated", 1))


def _paragraphs(element: Any) -> str:
    """The text of a cell or shape, comments included."""
    return "\n".join("".join(odf_line(it)) for it in element.iter("{*}p", "{*}h"))


def _ods_cells(table: Any) -> Iterator[list[str]]:
    """A repeated cell or row is given once and then as blanks, so that places stay right."""
    number = 0
    for row in table.iter("{*}table-row"):
        cells: list[str] = []
        blanks = 0
        for cell in row.iterchildren("{*}table-cell", "{*}covered-table-cell"):
            if text := _paragraphs(cell):
                cells += [*[""] * min(blanks, MAX_COLUMNS - len(cells)), text]
                blanks = -1
            blanks += _repeats(cell, "columns")
        yield cells
        blank_rows = max(0, min(_repeats(row, "rows") - 1, MAX_ROWS - number))
        # The last row often stands for all the rest of the sheet.
        yield from repeat([], blank_rows if row.getnext() is not None else 0)
        number += blank_rows + 1


def ods_rows(source: Source, field: str | None) -> Iterator[Row | Content]:
    name, data = source.name, source.data()
    with parsing(name):
        root = Package(name, data).xml("content.xml")
    if not field:
        yield from _outside_cells(data, "\n\n".join(map(_paragraphs, root.iter("{*}shapes"))))
    tables = root.iterfind("{*}body/{*}spreadsheet/{*}table")
    sheets = ((it.get(f"{_ODF_TABLE}name", ""), _ods_cells(it)) for it in tables)
    yield from _sheet_rows(sheets, field)


def _shown(value: object) -> str:
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def xls_rows(source: Source, field: str | None) -> Iterator[Row | Content]:
    """The rows of a workbook of Excel 97 to 2003."""
    import xlrd

    with parsing(source.name):
        options = {"logfile": io.StringIO(), "ragged_rows": True}
        sheets = xlrd.open_workbook(file_contents=source.data(), **options).sheets()
    if not field and (
        notes := [it.text for sheet in sheets for it in sheet.cell_note_map.values()]
    ):
        yield Content("\n\n".join(notes))
    cells = ((it.name, ([_shown(cell.value) for cell in row] for row in it)) for it in sheets)
    yield from _sheet_rows(cells, field)
