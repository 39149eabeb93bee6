"""The default scheme: Gumbel-max sampling in which each token holds one ticket for each key."""

from functools import cache

import numpy as np
from pydantic import Field

from countermark.kernels.arrays import Floats, Ints, Logits, Tickets, Words
from countermark.kernels.pick import pick
from countermark.kernels.symbols import LEVELS, add_symbol_scores, level_scores
from countermark.kernels.tickets import TICKETS, exponential_scores
from countermark.schemes.tokens.base import (
    MAX_CONTEXT,
    MAX_LAYERS,
    PayloadScheme,
    nested_names,
    telling,
)
from countermark.stats.nulls import EXPONENTIAL, Null, sharpening, tenths

# Each step is keyed by this many consecutive bits of the payload.
SYMBOL_BITS = 14
# The null's log-likelihood ratio is close to a line of this slope in the score.
BET = 0.45
# Tickets from here up are coloured.
NOTABLE = 0.8 * TICKETS


@cache
def _bets(layers: int, powers: tuple[float, float]) -> tuple[Logits, Floats]:
    """For plain and for telling tokens: the bet, and the price that gives its ratio a mean of 1."""
    bets = BET * np.array(powers, np.float32)
    chances = np.diff(np.linspace(0, 1, LEVELS + 1) ** layers)
    return bets, np.log(np.exp(np.outer(bets, level_scores((0,) * layers))) @ chances)


class Gumbel(PayloadScheme):
    """A token's best ticket, to the power of `layers`, is uniform and sets its Gumbel noise.

    All keys together have the power of a single one, and each alone still finds its own layer.
    """

    name = "gumbel"
    distortion_free = True

    context: int = Field(default=3, ge=1, le=MAX_CONTEXT)
    layers: int = Field(default=2, ge=1, le=MAX_LAYERS)
    # Without this, two replies to one prompt that start alike would be alike to the end.
    random_share: float = Field(default=0.1, ge=0, le=0.9)

    @property
    def layer_names(self) -> tuple[str, ...]:
        return nested_names(self.layers)

    @property
    def width(self) -> int:
        return self.context

    @property
    def unmarked_share(self) -> float:
        return self.random_share

    def embed(self, logits: Logits, seeds: Words, symbols: Ints, push: Floats) -> Ints:
        return pick(logits, seeds, symbols, push)

    def scores(self, tickets: Tickets) -> Floats:
        return exponential_scores(tickets)

    def null(self, layers: int) -> Null:
        return EXPONENTIAL

    def shades(self, tickets: Tickets) -> Ints:
        return np.where(tickets.max(axis=1) >= NOTABLE, tickets.argmax(axis=1) + 1, 0)

    def symbol_shape(self, bits: int) -> tuple[int, int]:
        return min(bits, SYMBOL_BITS), 1

    def symbol_table(
        self, seeds: Words, tokens: Ints, slots: Ints, shape: tuple[int, int]
    ) -> Logits:
        tells, layers = telling(tokens), seeds.shape[1]
        kinds, (bets, prices) = tells.view(np.uint8), _bets(layers, sharpening(tenths(tells)))
        table = np.empty(shape, np.float32)
        table[:] = -np.bincount(slots, prices[kinds], shape[0]).astype(np.float32)[:, None]
        add_symbol_scores(table, seeds, tokens, slots, bets[kinds], (0,) * layers)
        return table
