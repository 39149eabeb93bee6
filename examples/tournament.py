"""A token scheme from outside the package: tournament sampling, the idea behind SynthID-Text.

Its pyproject.toml registers it, so after `pip install --editable examples` every command knows it.
"""

import math

import numpy as np
from pydantic import Field

from countermark.kernels.arrays import Floats, Ints, Logits, Tickets, Words
from countermark.schemes.tokens.base import TokenScheme
from countermark.stats.nulls import Lattice


class Tournament(TokenScheme):
    """Samples meet in pairs. In round k, one whose ticket has bit k set beats one without it."""

    name = "tournament"
    distortion_free = True

    # Each field is a setting of `keygen --set`. A ticket has 32 bits.
    rounds: int = Field(default=16, ge=1, le=32)
    context: int = Field(default=3, ge=1, le=16)

    @property
    def layer_names(self) -> tuple[str, ...]:
        return ("tournament",)

    @property
    def width(self) -> int:
        return self.context

    def embed(self, logits: Logits, seeds: Words, symbols: Ints, push: Floats) -> None:
        """No sample is drawn: each round's effect on the chances has a closed form."""
        for row in np.flatnonzero(push):
            if not np.isfinite(best := logits[row].max()):
                continue
            tokens = np.flatnonzero(logits[row] > -np.inf)
            rows = np.full(len(tokens), row)
            tickets = self.tickets(seeds[rows], tokens, symbols[rows])
            before = np.exp(logits[row, tokens] - best, dtype=np.float64)
            gains = np.ones(len(tokens))
            for bit in range(self.rounds):
                strong, chances = (tickets[:, 0] >> bit) & 1, before * gains
                gains *= strong + (chances * (1 - strong)).sum() / chances.sum()
            # A push above 1 is steering's request for more evidence, at some cost in quality.
            steered = max(push[row] - 1, 0) * 4 * self.scores(tickets)
            logits[row, tokens] += np.log(np.maximum(gains, 1e-300)) + steered

    def scores(self, tickets: Tickets) -> Floats:
        return np.bitwise_count(tickets[:, 0] & (2**self.rounds - 1)).astype(np.float64)

    def null(self, layers: int) -> Lattice:
        """Every p-value rests on this. Without the mark, a ticket's bits are fair coins."""
        counts = tuple(range(self.rounds + 1))
        return Lattice(counts, tuple(math.comb(self.rounds, n) / 2**self.rounds for n in counts))
