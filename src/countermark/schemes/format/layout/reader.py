"""Compares a leak with the originals, and says which way each word has moved.

Nothing here sees a key or a recipient, so the readings are independent of every codeword that had
no part in the leak. The p-value rests on that alone, however well or badly they are measured.
"""

from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import islice

import numpy as np

from countermark.kernels.arrays import Floats
from countermark.schemes.format.layout.landmarks import Atlas, picture_landmarks
from countermark.schemes.format.layout.original import Original
from countermark.schemes.format.layout.pictures import Shifts, flattened, shifts
from countermark.text.extracted import Gray
from countermark.text.placement import SHIFT, Spacing

# For each original that was recognised, a number for each word: positive if it moved forward,
# larger if that is surer, and zero if the word was not seen.
Readings = dict[Original, Floats]

_LEAST_GAPS = 16
MOST_PICTURES = 16
# The most pages that one picture is compared with. Many documents may share a page.
MOST_PLACEMENTS = 12
# If nothing is found, the guess at the size of type is multiplied by the next of these.
_SIZES = (1.0, 1.8, 0.55)
# Pages are read until this many words of one original are seen.
_ENOUGH_WORDS = 3000


class Reader:
    """Reads leaks against some originals, whose parts it loads as they are needed."""

    def __init__(self, originals: Sequence[Original]) -> None:
        self._originals = originals

    @cached_property
    def _pages(self) -> tuple[list[tuple[Original, int]], Atlas | None]:
        found = {
            (original, number): landmarks
            for original in self._originals
            for number, landmarks in enumerate(original.landmarks())
        }
        return list(found), Atlas(list(found.values())) if found else None

    @property
    def has_flowing_text(self) -> bool:
        return any(it.flows for it in self._originals)

    def from_spacings(self, leaks: Iterable[Spacing], *, only_flowing: bool = False) -> Readings:
        """For files that say where their words stand. Their lines may be broken anywhere."""
        readings: Readings = {}
        for leak in leaks:
            for original in (it for it in self._originals if it.flows or not only_flowing):
                if (found := _from_gaps(leak, original)) is not None:
                    readings[original] = readings.get(original, 0) + found
        return readings

    def from_pictures(self, pictures: Iterable[Gray]) -> Readings:
        readings: Readings = {}
        for picture in islice(pictures, MOST_PICTURES):
            for original, seen in self._shifts_in(picture):
                sums = readings.setdefault(original, np.zeros(len(original.spacing.words)))
                np.add.at(sums, seen.numbers, _confidence(seen.steps))
            if any(np.count_nonzero(it) > _ENOUGH_WORDS for it in readings.values()):
                break
        return {original: it.clip(-1, 1) for original, it in readings.items()}

    def _shifts_in(self, picture: Gray) -> list[tuple[Original, Shifts]]:
        pages, atlas = self._pages
        if not atlas:
            return []
        picture, em = flattened(picture)
        found = []
        for factor in _SIZES:
            placements = atlas.placements(picture_landmarks(picture, em * factor))
            for at, homography in islice(placements, MOST_PLACEMENTS):
                original, number = pages[at]
                if seen := shifts(picture, original.page(number), homography, flows=original.flows):
                    found.append((original, seen))
            if found:
                break
        return found


def _confidence(steps: Floats) -> Floats:
    """From -1 to 1. A word that is far from both of its places was mistaken for another."""
    return np.asarray(np.tanh(1.5 * steps) * (np.abs(steps) < 4))


def _from_gaps(leak: Spacing, original: Original) -> Floats | None:
    """A word that moves forward widens the gap before it, and narrows the one after."""
    here, there = leak.shared_gaps(original.spacing)
    widened = (leak.gaps[here] - original.spacing.gaps[there]) / SHIFT
    known = np.isfinite(widened)
    if known.sum() < _LEAST_GAPS:
        return None
    here, there, widened = here[known], there[known], widened[known]
    if original.flows:
        lines = np.isnan(leak.gaps).cumsum()[here]
        order = lines.argsort(kind="stable")
        for line in np.split(order, np.flatnonzero(np.diff(lines[order])) + 1):
            # A line's shifts add up to almost nothing, so the rest is its font and justification.
            gaps = widened[line] - np.sort(widened[line])[len(line) // 2]
            widened[line] = gaps - gaps[np.abs(gaps) < 5].mean()
    # Rounding in a file's numbers is no sign of anything.
    widened[(np.abs(widened) > 5) | (np.abs(widened) < 0.2)] = 0
    sums = np.zeros(len(original.spacing.words))
    sums[there + 1] += widened
    sums[there] -= widened
    return np.tanh(0.75 * sums)
