"""The rows of every sheet of a workbook.

openpyxl streams XLSX and keeps a formula that has no result. calamine reads ODS and XLS.
"""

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
from countermark.files.formats import ODS, parsing
from countermark.files.headers import (
    DEFAULT_FIELD,
    HEADER_WITHIN_ROWS,
    are_short,
    check_not_a_title,
    is_header,
    no_such_field,
)
from countermark.files.markup_limits import checked_workbook
from countermark.files.unpacking import Source

# Excel's own limit.
MAX_ROWS = 1 << 20

# Comments, text boxes and pictures, which lie in no cell.
_OUTSIDE_CELLS = re.compile(
    r"xl/(comments|threadedComments/|drawings/drawing).*\.xml|(xl/media|xl/embeddings|Pictures)/.+"
)
_ODS_NOTE = re.compile(rb"<(office:annotation|draw:frame|draw:custom-shape)[ >].*?</\1>", re.DOTALL)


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


def _outside_cells(data: bytes) -> Iterator[Content]:
    """One more document for all the comments, text boxes and pictures, if there are any."""
    with zipfile.ZipFile(io.BytesIO(data)) as package:
        names = list(filter(_OUTSIDE_CELLS.fullmatch, package.namelist()))
        files = [Embedded(name, package.read(name)) for name in names if not name.endswith("/")]
        if "content.xml" in package.namelist():
            notes = (it[0] for it in _ODS_NOTE.finditer(package.read("content.xml")))
            if markup := b"".join(it for it in notes if b"<text:p" in it):
                page = re.sub(rb"</text:p>", b"<br>", markup)
                files.append(Embedded("comments.html", page, charset="utf-8"))
    # A drawing that only places a chart has no text.
    files = [it for it in files if "/drawings/" not in it.name or b":t>" in it.data]
    return iter([Content("", tuple(files))] if files else [])


def excel_rows(source: Source, field: str | None) -> Iterator[Row | Content]:
    import openpyxl

    name, data = source.name, source.data()

    @cache
    def book(*, data_only: bool = True) -> Any:
        # It warns of the styles and extensions that it would not save again.
        with parsing(name), warnings.catch_warnings(action="ignore"):
            file = checked_workbook(name, data)
            return openpyxl.load_workbook(file, read_only=True, data_only=data_only)

    sheets = book(data_only=False).worksheets
    yield from _sheet_rows(((it.title, _cells(it, book)) for it in sheets), field)
    yield from () if field else _outside_cells(data)


def _shown(value: object) -> str:
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def other_rows(source: Source, field: str | None) -> Iterator[Row | Content]:
    """The rows of an ODS or XLS file."""
    from python_calamine import CalamineWorkbook

    name, data = source.name, source.data()
    with parsing(name):
        file = checked_workbook(name, data) if source.format is ODS else io.BytesIO(data)
        book = CalamineWorkbook.from_filelike(file)

    def cells(title: str) -> Iterator[list[str]]:
        with parsing(name):
            rows = book.get_sheet_by_name(title).iter_rows()
        return (list(map(_shown, row)) for row in rows)

    yield from _sheet_rows(((title, cells(title)) for title in book.sheet_names), field)
    yield from _outside_cells(data) if source.format is ODS and not field else ()
