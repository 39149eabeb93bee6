"""Lines of text with their places on pages, joined in the order in which a person reads them.

The lines come in the order in which a PDF draws them, or row by row from OCR. Wrapped lines stay
wrapped: `text.normalize` rejoins them.
"""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import pairwise
from statistics import median
from typing import NamedTuple

# How many columns may be open at once.
_MOST_COLUMNS = 8
# The longest step down to a column's next line, in line heights.
_LONGEST_STEP = 4
# A step down that is this many times the usual one starts a paragraph.
_PARAGRAPH_STEP = 1.25
_NUMBER = re.compile(r"\d+")


class Line(NamedTuple):
    """A line of one column. Lengths are in any one unit, and `y` grows down the page."""

    text: str
    left: float
    right: float
    y: float
    height: float


def in_reading_order(pages: list[list[Line]]) -> str:
    """The body, unbroken from page to page, then the running headers and footers once each."""
    margins = [{line: _pattern(line) for line in _outermost(page)} for page in pages]
    pages_with = Counter(pattern for margin in margins for pattern in set(margin.values()))
    bodies = []
    running: dict[str, None] = {}
    for page, margin in zip(pages, margins, strict=True):
        repeated = dict.fromkeys(line for line in margin if pages_with[margin[line]] > 1)
        running |= dict.fromkeys(line.text for line in repeated)
        bodies.append(_joined(_by_column([line for line in page if line not in repeated])))
    return "\n\n".join(filter(None, ["\n".join(filter(None, bodies)), *running]))


def _pattern(line: Line) -> str:
    return _NUMBER.sub("0", line.text)


def _outermost(page: list[Line]) -> list[Line]:
    """The lines of the two top and two bottom rows, or of fewer on a page with few."""
    rows = sorted({round(line.y) for line in page})
    outer = {*rows[:2], *rows[-2:]} if len(rows) > 4 else {*rows[:1], *rows[-1:]}
    return [line for line in page if round(line.y) in outer] if len(rows) > 1 else []


def _by_column(lines: list[Line]) -> list[Line]:
    """Lines that come row by row are sorted into their columns. Others keep their order."""
    columns: list[list[Line]] = []
    first_open, previous_y = 0, 0.0
    for line in _with_labels_joined(lines):
        if line.y < previous_y - line.height:
            first_open = len(columns)
        previous_y = line.y
        for column in reversed(columns[max(first_open, len(columns) - _MOST_COLUMNS) :]):
            last = column[-1]
            below = 0 < line.y - last.y < _LONGEST_STEP * last.height
            if below and line.left < last.right and last.left < line.right:
                column.append(line)
                break
        else:
            columns.append([line])
    return [line for column in columns for line in column]


def _with_labels_joined(lines: list[Line]) -> list[Line]:
    """A bullet or an item's number, just left of a line, is part of it and not a column."""
    joined: list[Line] = []
    for line in lines:
        last = joined[-1] if joined else None
        near = last and _side_by_side(last, line) and line.left - last.right < 2 * line.height
        if last and near and last.right - last.left < 3 * last.height:
            joined[-1] = line._replace(text=f"{last.text} {line.text}", left=last.left)
        else:
            joined.append(line)
    return joined


def _side_by_side(first: Line, second: Line) -> bool:
    return abs(second.y - first.y) < first.height / 2 and first.left < second.left


def _joined(lines: list[Line]) -> str:
    """A wrapped line keeps the space at its end, which may be part of a mark."""
    return "".join(
        (line.text if gap == "\n" else line.text.rstrip(" ")) + gap
        for line, gap in zip(lines, [*_gaps(lines), "\n"], strict=False)
    ).removesuffix("\n")


def _gaps(lines: list[Line]) -> Iterator[str]:
    """What stands between each two lines: a space, a line break, or a blank line."""
    pairs = list(pairwise(lines))
    steps = [(b.y - a.y, _goes_on(a, b)) for a, b in pairs if b.y - a.y > a.height / 2]
    within_sentences = [step for step, goes_on in steps if goes_on]
    usual = median(within_sentences) if within_sentences else min(steps, default=(0, False))[0]
    for upper, lower in pairs:
        if _side_by_side(upper, lower):
            yield " "
        elif lower.y - upper.y > _PARAGRAPH_STEP * usual and not _goes_on(upper, lower):
            yield "\n\n"
        else:
            yield "\n"


def _goes_on(upper: Line, lower: Line) -> bool:
    return lower.text.lstrip()[:1].islower() and not upper.text.rstrip().endswith(
        (".", ":", "!", "?")
    )
