"""A normalised text, with a map from its offsets to those of the input."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Self

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True, eq=False, slots=True)
class View:
    """One normalisation of the input. Each edit returns a new view."""

    text: str
    # For each edit that changed the length: 1 if it dropped characters and -1 if it added some,
    # and the sorted offsets of those characters in the text after the edit.
    _edits: tuple[tuple[int, NDArray[np.intp]], ...] = field(default=(), repr=False)

    def source_offsets(self, offsets: NDArray[np.integer]) -> NDArray[np.intp]:
        """Map offsets in `text` to offsets in the input.

        Dropped characters count with the one before them, so no offset splits a CRLF or parts a
        letter from its accent. The letters of a ligature all start where the ligature does.
        """
        mapped = np.array(offsets, np.intp)
        for sign, places in reversed(self._edits):
            mapped += sign * places.searchsorted(mapped, side="right")
        return mapped

    def source_span(self, start: int, end: int) -> tuple[int, int]:
        """The slice of the input that `text[start:end]` came from."""
        start, end = self.source_offsets(np.array([start, end])).tolist()
        return start, end

    def with_text(self, text: str) -> Self:
        """For an edit that moves no offset: it swaps characters one for one, or cuts the end."""
        return self if text is self.text else type(self)(text, self._edits)

    def without(self, gaps: NDArray[np.intp], text: str) -> Self:
        """For an edit that drops characters. `gaps` has the offset in `text` of each, in order."""
        return type(self)(text, (*self._edits, (1, gaps)))

    def replace(self, pattern: re.Pattern[str], rewrite: Callable[[str], str]) -> Self:
        """Rewrite each match of `pattern`, which is one group. All must shrink, or all grow."""
        pieces = pattern.split(self.text)
        if len(pieces) == 1:
            return self
        old_lengths = np.fromiter(map(len, pieces), np.intp, len(pieces))
        # Python runs once for each distinct match, however often it occurs.
        replacements = {match: rewrite(match) for match in set(pieces[1::2])}
        pieces[1::2] = map(replacements.__getitem__, pieces[1::2])
        new_lengths = np.fromiter(map(len, pieces), np.intp, len(pieces))
        text, ends, lost = "".join(pieces), new_lengths.cumsum(), old_lengths - new_lengths
        if len(text) <= len(self.text):
            return self.without(np.repeat(ends, lost), text)
        # Added characters are the last ones of their replacement.
        added = np.repeat(ends + lost.cumsum(), -lost) + np.arange(len(text) - len(self.text))
        return type(self)(text, (*self._edits, (-1, added)))
