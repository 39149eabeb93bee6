"""Optical character recognition (OCR) of screenshots and scans, by RapidOCR.

Its wheel holds the models (PaddleOCR's PP-OCR), so nothing is downloaded. Lengths are in pixels.
"""

import os
import re
import unicodedata
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from importlib.util import find_spec
from typing import Any

import numpy as np

from countermark.files.reading_order import Line
from countermark.text.extracted import Gray

# A wider picture is scaled down, and a taller one is read in tiles that overlap.
WIDEST, _TILE_HEIGHT, _OVERLAP = 2560, 2400, 200
# Finding lines takes about 230 bytes a pixel, so a wide picture has lower tiles.
TILE_PIXELS = 2_000_000
# What one file may take. A page costs some seconds, and a tall picture counts as several.
MOST_PAGES, _PAGE_HEIGHT = 30, 2200
MISSING = 'needs OCR: run pip install "countermark[ocr]"'
NOT_NEEDED = "these keys need no OCR"
_NEEDED = ContextVar("ocr_is_needed", default=True)

# Text in a script that the model lacks, or upside down, scores below this. Print scores near 1.
_LEGIBLE = 0.85
# It also skips most of such a script's letters. This is for each line height of a line's length.
_FEWEST_CHARACTERS = 0.6
# A shorter box is often an icon. Its length is in line heights.
_SHORTEST_LINE = 5
_FULL_WIDTH = re.compile("[\uff01-\uff5e]")
_CHINESE_OR_JAPANESE = re.compile("[\u3040-\u9fff]")


def is_installed() -> bool:
    return all(map(find_spec, ("rapidocr", "onnxruntime")))


@contextmanager
def only_if(is_needed: bool) -> Iterator[None]:
    """Within this block, pictures are left unread unless OCR `is_needed`. That saves seconds."""
    token = _NEEDED.set(is_needed)
    try:
        yield
    finally:
        _NEEDED.reset(token)


def obstacle() -> str | None:
    """Why no picture will be read, if none will."""
    return NOT_NEEDED if not _NEEDED.get() else None if is_installed() else MISSING


class Recognizer:
    """Reads the pictures of one file, within `MOST_PAGES`. `unread` says what it left out."""

    def __init__(self) -> None:
        self._pages_left = MOST_PAGES
        self._places: dict[str, list[int]] = {}

    def unread(self, *, paged: bool) -> tuple[str, ...]:
        """One entry for each reason, such as "pages 2-4, 7: ..." if the file is `paged`."""
        return tuple(
            f"{_pages(numbers) if paged else 'the picture'}: {reason}"
            for reason, numbers in self._places.items()
        )

    def lines(self, number: int, draw: Callable[[], Gray]) -> list[Line]:
        """The lines of page `number`. `draw` is called only if it can be read."""
        if reason := obstacle():
            self._skip(number, reason)
            return []
        if not self._may_go_on(number):
            return []
        image = draw()
        lines, illegible = self._read(number, image)
        for turns in (1, 3, 2):
            if len(lines) >= illegible or not illegible or not self._pages_left:
                break
            turned, missed = self._read(number, np.rot90(image, turns))
            if len(turned) > max(missed, len(lines)):
                lines, illegible = turned, missed
        if illegible:
            self._skip(number, "some lines are not legible to OCR")
        return lines

    def _skip(self, number: int, reason: str) -> None:
        if number not in (numbers := self._places.setdefault(reason, []))[-1:]:
            numbers.append(number)

    def _may_go_on(self, number: int) -> bool:
        if not self._pages_left:
            self._skip(number, f"beyond the {MOST_PAGES} pages that OCR reads of a file: split it")
        return self._pages_left > 0

    def _read(self, number: int, image: Gray) -> tuple[list[Line], int]:
        """The legible lines, and the number of the others."""
        image = fitted(image)
        lines: list[Line] = []
        illegible = counted = 0
        height = min(_TILE_HEIGHT, TILE_PIXELS // image.shape[1])
        for top in range(0, max(len(image) - _OVERLAP, 1), height - _OVERLAP):
            if top >= counted * _PAGE_HEIGHT:
                if not self._may_go_on(number):
                    break
                self._pages_left, counted = self._pages_left - 1, counted + 1
            # A line belongs to the tile in which it lies further from the cut.
            first = _OVERLAP / 2 if top else 0
            last = height - (_OVERLAP / 2 if top + height < len(image) else 0)
            for line, legible in _recognized(image[top : top + height]):
                if first <= line.y < last:
                    lines += [line._replace(y=line.y + top)] * legible
                    illegible += not legible
        return _row_by_row(lines), illegible


def _row_by_row(lines: list[Line]) -> list[Line]:
    rows: list[list[Line]] = []
    for line in sorted(lines, key=lambda it: it.y):
        if not rows or line.y - rows[-1][0].y > line.height / 3:
            rows.append([])
        rows[-1].append(line)
    return [line for row in rows for line in sorted(row, key=lambda it: it.left)]


def _pages(numbers: list[int]) -> str:
    listed = set(numbers)
    firsts, lasts = ([it for it in numbers if it + step not in listed] for step in (-1, 1))
    spans = (f"{a}-{b}" if a < b else str(a) for a, b in zip(firsts, lasts, strict=True))
    return f"page{'s' * (len(numbers) > 1)} {', '.join(spans)}"


def fitted(image: Gray) -> Gray:
    """The image at the size at which it is read, in whose pixels its lines are given."""
    from PIL import Image

    height, width = image.shape
    if width <= WIDEST:
        return image
    size = WIDEST, max(height * WIDEST // width, 1)
    return np.asarray(Image.fromarray(image).resize(size, Image.Resampling.LANCZOS))


@cache
def _engine() -> Any:
    from rapidocr import RapidOCR

    # It would otherwise take every core, even in a worker that was given one.
    threads = int(os.environ.get("OMP_NUM_THREADS") or -1)
    return RapidOCR(
        params={
            "Global.log_level": "critical",
            # Its test for upside-down text works line by line, and also turns upright lines.
            "Global.use_cls": False,
            "Global.use_vertical_padding": False,
            "Det.limit_type": "max",
            "Det.limit_side_len": WIDEST,
            "Rec.rec_batch_num": 1,
            "EngineConfig.onnxruntime.intra_op_num_threads": threads,
        }
    )


def _recognized(tile: Gray) -> list[tuple[Line, bool]]:
    """Each line, and whether it is legible."""
    # Text is missed if it touches the edge, as in a tight crop.
    margin, paper = 32, int(np.median(tile[::8, ::8]))
    padded = np.pad(tile, margin, constant_values=paper)
    # Calling the engine would drop the lines in which it recognised nothing.
    found, _, read, _ = _engine().run_ocr_steps(np.dstack([padded] * 3), {})
    if read.txts is None:
        return []
    lines = []
    for corners, text, score in zip(found.boxes - margin, read.txts, read.scores, strict=True):
        (left, top), (right, _), _, (_, bottom) = corners.tolist()
        width, height = max(right - left, 1), max(bottom - top, 1)
        dense = len(text.replace(" ", "")) > _FEWEST_CHARACTERS * width / height
        legible = bool(score >= _LEGIBLE and dense and height < 2 * width + 8)
        if legible or max(width / height, height / width) >= _SHORTEST_LINE:
            if not _CHINESE_OR_JAPANESE.search(text):
                text = _FULL_WIDTH.sub(lambda it: unicodedata.normalize("NFKC", it[0]) + " ", text)
            line = Line(" ".join(text.split()), left, right, (top + bottom) / 2, height)
            lines.append((line, legible))
    return lines
