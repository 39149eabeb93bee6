"""Which row of a table names its columns."""

from collections.abc import Iterable, Sequence

from countermark.errors import InputError
from countermark.files.reading import matching

DEFAULT_FIELD = "text"
# Titles and notes may stand above a table's header.
HEADER_WITHIN_ROWS = 20
# A title or a note fills fewer cells than this.
_FEWEST_COLUMNS = 3
_NAMES_SHOWN, _LONGEST_NAME = 12, 30


def _filled(cells: Iterable[str]) -> list[str]:
    return [cell.strip() for cell in cells if cell.strip()]


def are_short(names: Sequence[str]) -> bool:
    return bool(names) and all(len(name) <= _LONGEST_NAME for name in names)


def is_header(cells: Sequence[str], above: Iterable[Sequence[str]], field: str) -> bool:
    """Below a row that is as full, a cell that reads "text" is data, such as a post's type."""
    fewest = _FEWEST_COLUMNS if are_short(cells) else 2
    found, full = matching(cells, field), max(fewest, len(cells) - 1)
    if not found or any(len(it) == len(cells) and len(_filled(it)) >= full for it in above):
        return False
    if len(found) > 1:
        raise InputError(f"it has {len(found)} columns called {field!r}: rename one")
    return True


def check_not_a_title(header: Sequence[str], below: Iterable[Sequence[str]], field: str) -> None:
    """A lone cell that names the field may be a title, with the real header below it."""
    for cells in below if len(_filled(header)) == 1 else ():
        # In a post such as "Call, text, or write", a space follows each comma.
        names = _filled(cell for cell in cells if not cell.startswith(" "))
        if len(names) > 1 and are_short(names) and matching(names, field):
            raise InputError(f"two rows name the column {field!r}: delete the title")


def _likeness_to_a_header(names: list[str]) -> tuple[bool, int]:
    """A post's commas can cut it into more cells than the header has, but into longer ones."""
    return are_short(names), min(len(names), _FEWEST_COLUMNS)


def no_such_field(kind: str, field: str, rows: Iterable[Iterable[str]]) -> str:
    """The message, with the names in the row that looks most like a header."""
    names = max(map(_filled, rows), key=_likeness_to_a_header, default=[])
    shown = [repr(name[:_LONGEST_NAME]) for name in names[:_NAMES_SHOWN]]
    listed = ", ".join(shown + ["..."] * (len(names) > _NAMES_SHOWN))
    return f"no {kind} {field!r}" + (f" among {listed}: name one with --field" if names else "")
