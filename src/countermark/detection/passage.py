"""A stretch of scored tokens, placed in the input."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from countermark.detection.document import Tokenized
from countermark.detection.token_search import Stretch, TokenSearch
from countermark.kernels.arrays import Tickets
from countermark.schemes.base import Finding


@dataclass(frozen=True, repr=False)
class Passage:
    search: TokenSearch
    tokenized: Tokenized
    stretch: Stretch

    @cached_property
    def tickets(self) -> Tickets:
        scored = self.search.scored[self.stretch.start : self.stretch.end]
        return self.search.keyed.tickets(scored, self.stretch.message)

    @cached_property
    def characters(self) -> tuple[int, int]:
        view, stretch = self.tokenized.view, self.stretch
        if self.search.is_whole(stretch):
            return view.source_span(0, len(view.text))
        # The tokens before the first scored one were its context, and so belong to the passage.
        first, last = self.search.scored.positions[[stretch.start, stretch.end - 1]]
        first = max(0, first - self.search.keyed.scheme.width)
        (start, _), (_, end) = self.tokenized.source_offsets(np.array([first, last])).tolist()
        return start, end

    def shades(self) -> list[tuple[int, int, int]]:
        positions = self.search.scored.positions[self.stretch.start : self.stretch.end]
        starts, ends = self.tokenized.source_offsets(positions).T.tolist()
        layers = self.search.keyed.scheme.shades(self.tickets).tolist()
        return list(zip(starts, ends, layers, strict=True))

    def finding(self) -> Finding:
        payload, error = self.search.payload(self.stretch) or (None, None)
        return Finding(*self.characters, self.stretch.log_p, payload, error)


def strongest_apart(passages: Iterable[Passage], length: int) -> list[Passage]:
    """Strongest first. Near misses of a payload show on the same text, more faintly: drop them."""
    kept, taken = [], np.zeros(length, np.bool_)
    for passage in sorted(passages, key=lambda passage: passage.stretch.log_p):
        covered = taken[slice(*passage.characters)]
        if 2 * covered.sum() <= len(covered):
            covered[:] = True
            kept.append(passage)
    return kept
