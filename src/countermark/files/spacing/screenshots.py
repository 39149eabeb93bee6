"""The gaps between the words of a screenshot, for a text whose lines may break anywhere.

OCR says which words a line holds, and the widest white runs in it are their gaps. The rest of a gap
is the margin of the letters beside it, which is estimated from the picture itself.
"""

import cv2
import numpy as np

from countermark.files import ocr
from countermark.files.reading_order import Line
from countermark.kernels.arrays import Floats
from countermark.text.extracted import Gray
from countermark.text.placement import Spacing

# About how wide the white between two words is, in ems.
_USUAL_GAP = 0.33
# Edges are found to this fraction of a pixel.
_ZOOM = 8
# The part of a line's box that no neighbouring line reaches into.
_BAND = 0.7
# A letter's margin is shrunk as if it had been seen so many more times as zero.
_RIDGE = 1.0


def spacing_in(picture: Gray) -> Spacing | None:
    """None without OCR, or if no level line is legible."""
    picture = ocr.fitted(picture)
    with ocr.only_if(True):
        lines = ocr.Recognizer().lines(1, lambda: picture)
    words = [word for line in lines for word in line.text.split()]
    gaps = np.concatenate([[], *(_gaps(picture, line) for line in lines)])
    known = np.flatnonzero(np.isfinite(gaps))
    if not len(known):
        return None
    ends = [(words[at][-1], words[at + 1][0]) for at in known.tolist()]
    gaps[known] = _without_margins(gaps[known], ends)
    return Spacing(words, gaps)


def _gaps(picture: Gray, line: Line) -> Floats:
    """For each word of a line: by how many ems its gap is wider than the line's usual one."""
    count = len(line.text.split())
    top, bottom = (max(round(line.y + it * _BAND * line.height / 2), 0) for it in (-1, 1))
    band = picture[top:bottom, max(int(line.left), 0) : int(line.right) + 1].astype(np.float32)
    gaps = np.full(count, np.nan)
    if count < 4 or not band.size:
        return gaps
    # The most ink in each column, whether the print is dark or light.
    ink = np.abs(band - np.median(band)).max(axis=0, keepdims=True)
    ink = cv2.resize(ink, None, fx=_ZOOM, fy=1, interpolation=cv2.INTER_LINEAR)[0]
    whites = np.diff(np.flatnonzero(ink > 0.4 * ink.max()))
    widest = np.argsort(-whites)[:count]
    # OCR may have missed a space, or seen one too many.
    if len(widest) == count and whites[widest[-2]] > whites[widest[-1]]:
        widths = whites[np.sort(widest[:-1])]
        gaps[:-1] = _USUAL_GAP * (widths / np.mean(widths) - 1)
    return gaps


def _without_margins(gaps: Floats, ends: list[tuple[str, str]]) -> Floats:
    """The gaps less what the letters before and after each predict, by ridge regression."""
    before, after = (np.unique(it, return_inverse=True)[1] for it in zip(*ends, strict=True))
    letters = np.hstack([it[:, None] == np.arange(it.max() + 1) for it in (before, after)])
    letters = letters.astype(np.float64)
    normal = letters.T @ letters + _RIDGE * np.eye(letters.shape[1])
    return np.asarray(gaps - letters @ np.linalg.solve(normal, letters.T @ gaps))
