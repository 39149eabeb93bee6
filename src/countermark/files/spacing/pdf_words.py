"""Groups a page's glyphs into words by where they land, whatever operators drew them.

Readers of PDFs take a gap of 0.1 to 0.15 em for a space. A gap changes by two shifts at most, so
words part only at gaps that stay well to one side of that. Lengths here are in ems.
"""

from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from countermark.files.spacing.pdf_content import Show
from countermark.files.spacing.pdf_fonts import UNKNOWN, Glyph
from countermark.kernels.arrays import Floats
from countermark.text.placement import stands_alone


class Cuts(NamedTuple):
    """Words part at a gap of `space` or more, and ideographs also at one under `touching`."""

    space: float
    touching: float


# For words that are to be moved, and for words that may have been.
TO_MOVE, TO_READ = Cuts(0.205, 0.045), Cuts(0.15, 0.1)
# Glyphs within this height of each other belong together, as an accent or an index does.
_BELOW, _ABOVE = 0.1, 0.6
_DESCENT, _ASCENT = 0.25, 0.85
_WIDEST_GAP = 3
# Pieces are compared with this many of those that follow them down the page.
_NEIGHBOURS = 400


@dataclass(eq=False)
class Word:
    """Glyphs that move as one. Each of `glyphs` is an operator and a place among its items.

    `opens` says whether it may part from a glyph that it touches on its left.
    """

    text: str
    left: float
    right: float
    baseline: float
    em: float
    opens: bool
    glyphs: list[tuple[Show, int]]
    # -1 in a line whose words are drawn from right to left.
    direction: int = 1

    @property
    def box(self) -> tuple[float, float, float, float]:
        """Left, top, right and bottom, with y upwards."""
        top, bottom = self.baseline + _ASCENT * self.em, self.baseline - _DESCENT * self.em
        return self.left, top, self.right, bottom

    def is_near(self, x: float, y: float) -> bool:
        """Whether a character at this point is in the word, or next to it."""
        return self.left - self.em < x < self.right + self.em and abs(y - self.baseline) < self.em

    def take(self, other: "Word") -> None:
        self.text += other.text
        self.opens = other.opens if other.left < self.left else self.opens
        self.left, self.right = min(self.left, other.left), max(self.right, other.right)
        if other.em > self.em:
            self.baseline, self.em = other.baseline, other.em
        self.glyphs += other.glyphs


def words_of(shows: list[Show], cuts: Cuts) -> tuple[list[Word], int]:
    """The words in the direction of most of the page's text, in drawing order, and its turns."""
    counts = Counter[int]()
    for show in shows:
        counts[show.turns] += len(show.starts)
    turns = max(counts, key=lambda it: counts[it], default=0)
    words = _merged(_pieces([it for it in shows if it.turns == turns], cuts.space), cuts)
    for at in np.flatnonzero(np.isfinite(gaps_after(words))).tolist():
        if words[at + 1].left < words[at].left:
            words[at].direction = words[at + 1].direction = -1
    return words, turns


def _pieces(shows: list[Show], space: float) -> list[Word]:
    """Runs of glyphs that were drawn one after another, and belong together."""
    pieces: list[Word] = []
    for show in shows:
        glyphs = ((at, it) for at, it in enumerate(show.items) if isinstance(it, Glyph))
        for (at, glyph), left in zip(glyphs, show.starts, strict=True):
            if glyph.text.isspace():
                continue
            right = left + glyph.width * show.unit
            is_square = glyph.text == UNKNOWN and len(glyph.code) > 1 and glyph.width == 1
            opens = is_square or stands_alone(glyph.text[0])
            last = pieces[-1] if pieces else None
            if (
                last
                and not opens
                and last.baseline == show.baseline
                and last.left <= left < last.right + space * show.em
            ):
                last.text += glyph.text
                last.right = max(last.right, right)
                last.glyphs.append((show, at))
            else:
                place = left, right, show.baseline, show.em
                pieces.append(Word(glyph.text, *place, opens, [(show, at)]))
    return pieces


def _merged(pieces: list[Word], cuts: Cuts) -> list[Word]:
    """Joins the pieces that touch or overlap, as the two prints of false bold do."""
    order = sorted(range(len(pieces)), key=lambda at: pieces[at].baseline)
    rows = [(it.left, it.right, it.baseline, it.em, it.opens) for it in pieces]
    table = np.array(rows).reshape(-1, 5)[order].T
    firsts = list(range(len(pieces)))

    def first(at: int) -> int:
        while firsts[at] != at:
            firsts[at] = firsts[firsts[at]]
            at = firsts[at]
        return at

    for step in range(1, min(_NEIGHBOURS, len(pieces))):
        left, right, baseline, em, opens = table[:, :-step]
        left2, right2, baseline2, em2, opens2 = table[:, step:]
        is_level = baseline2 - _BELOW * em2 < baseline + _ABOVE * em
        if not is_level.any():
            break
        gap = np.maximum(left2 - right, left - right2) / np.maximum(em, em2)
        parts = (np.abs(gap) < cuts.touching) & np.where(left2 > left, opens2 > 0, opens > 0)
        # Far larger type is a stamp or a drop capital.
        alike = np.maximum(em, em2) < 2.5 * np.minimum(em, em2)
        for at in np.flatnonzero(is_level & alike & (gap < cuts.space) & ~parts).tolist():
            low, high = sorted((first(order[at]), first(order[at + step])))
            firsts[high] = low
    for at, piece in enumerate(pieces):
        if first(at) != at:
            pieces[first(at)].take(piece)
    return [piece for at, piece in enumerate(pieces) if first(at) == at]


def gaps_after(words: list[Word]) -> Floats:
    """The gap between each word and the next, or NaN if that is not its neighbour in a line."""
    rows = [(it.left, it.right, it.baseline, it.em) for it in words]
    left, right, baseline, em = np.array([*rows, (np.nan,) * 4]).T
    gaps = np.maximum(left[1:] - right[:-1], left[:-1] - right[1:]) / em[:-1]
    in_line = (np.abs(np.diff(baseline)) < _ABOVE * em[:-1]) & (gaps < _WIDEST_GAP)
    return np.where(in_line, gaps, np.nan)
