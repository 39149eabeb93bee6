"""A stretch of scored tokens, placed in the input."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from countermark.detection.document import Tokenized
from countermark.detection.token_search import Stretch, TokenSearch
from countermark.kernels.arrays import Tickets
from countermark.schemes.base import Finding

UNSCORED_EDGE = 32
# Stricter would cost short genuine texts their payload.
INNER_ALPHA = 0.01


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
        first, last = self.search.scored.positions[[stretch.start, stretch.end - 1]]
        start, end = view.source_span(0, len(view.text))
        # Boilerplate and repeats go unscored, so even the whole stretch may lie well inside.
        whole, after = self.search.is_whole(stretch), len(self.tokenized.tokens) - last
        if not whole or first > UNSCORED_EDGE:
            # The tokens before the first scored one were its context, and so belong with it.
            first = max(0, first - self.search.keyed.scheme.width)
            start = int(self.tokenized.source_offsets(np.array([first]))[0, 0])
        if not whole or after > UNSCORED_EDGE:
            end = int(self.tokenized.source_offsets(np.array([last]))[0, 1])
        return start, end

    def shades(self) -> list[tuple[int, int, int]]:
        positions = self.search.scored.positions[self.stretch.start : self.stretch.end]
        starts, ends = self.tokenized.source_offsets(positions).T.tolist()
        layers = self.search.keyed.scheme.shades(self.tickets).tolist()
        return list(zip(starts, ends, layers, strict=True))

    def finding(self) -> Finding:
        payload = self.search.payload(self.stretch) if self._inner_layers_agree() else None
        return Finding(*self.characters, self.stretch.log_p, *(payload or (None, None)))

    def _inner_layers_agree(self) -> bool:
        """Otherwise whoever holds an outer-only export could frame any customer."""
        scheme, inner = self.search.keyed.scheme, self.tickets[:, 1:].copy()
        if not self.search.keyed.ring or not inner.size:
            return True
        log_p = scheme.null(inner.shape[1]).log_tail(len(inner), float(scheme.scores(inner).sum()))
        return log_p < math.log(INNER_ALPHA)


def strongest_apart(passages: Iterable[Passage], length: int) -> list[Passage]:
    """Strongest first. Near misses of a payload show on the same text, more faintly: drop them."""
    kept, taken = [], np.zeros(length, np.bool_)
    for passage in sorted(passages, key=lambda passage: passage.stretch.log_p):
        covered = taken[slice(*passage.characters)]
        if 2 * covered.sum() <= len(covered):
            covered[:] = True
            kept.append(passage)
    return kept
