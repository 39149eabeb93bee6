"""Green lists (Kirchenbauer et al., 2023): keyed subsets of the vocabulary that get a bias."""

import itertools
import math
from abc import abstractmethod
from functools import cache
from typing import Annotated

import numpy as np
from pydantic import Field

from countermark.kernels.arrays import Floats, Ints, Logits, Tickets, Words
from countermark.kernels.green_list import bias_nested
from countermark.kernels.prf import TICKETS, green_depths
from countermark.schemes.tokens.base import LayerTest, TokenScheme
from countermark.stats.nulls import Lattice, coin

Share = Annotated[float, Field(ge=0.01, le=0.99)]
Bias = Annotated[float, Field(gt=0, le=100)]


@cache
def _depth_null(share: float, biases: tuple[float, ...]) -> Lattice:
    """The null of a score that is the token's total bias, rounded so that tails are exact."""
    steps = [max(1, round(4 * len(biases) * bias / sum(biases))) for bias in biases]
    values = itertools.accumulate((step // math.gcd(*steps) for step in steps), initial=0)
    probabilities = [share**depth * (1 - share) for depth in range(len(biases))] + [
        share ** len(biases)
    ]
    return Lattice(tuple(values), tuple(probabilities))


class GreenListScheme(TokenScheme):
    """The template for one green list, or for lists nested within each other.

    Each token is green by its own ticket, so a list holds its share of tokens on average.
    A subclass gives `green_share` and `biases`.
    """

    @property
    @abstractmethod
    def green_share(self) -> float:
        """The share of the enclosing list that is green."""

    @property
    @abstractmethod
    def biases(self) -> tuple[float, ...]:
        """What each list adds to its tokens' logits, outermost first."""

    @property
    def cut(self) -> int:
        """The lowest green ticket."""
        # Rounding up keeps the true share at or under the one that the tests assume.
        return math.ceil((1 - self.green_share) * TICKETS)

    def push_for(self, need: float) -> float:
        # Past a bias of 12, every likely token that can be green already is.
        return min(9 * need, 12.0) / sum(self.biases)

    def turns(self, symbols: Ints) -> Tickets:
        """What each row adds to its tickets, modulo 2³², to make another slice of them green."""
        return np.zeros(len(symbols), np.uint32)

    def embed(self, logits: Logits, seeds: Words, symbols: Ints, push: Floats) -> None:
        bias_nested(logits, seeds, self.turns(symbols), self.cut, np.array(self.biases), push)

    def shades(self, tickets: Tickets) -> Ints:
        return green_depths(tickets, self.cut)

    def null(self, layers: int) -> Lattice:
        return _depth_null(self.green_share, self.biases[:layers])

    def scores(self, tickets: Tickets) -> Floats:
        return self.null(tickets.shape[1]).bins[0][self.shades(tickets)].astype(np.float64)

    def layer_tests(self, tickets: Tickets) -> list[LayerTest]:
        """Each list is tested among the tokens of the list around it."""
        depths, null = self.shades(tickets), coin(self.green_share)
        return [LayerTest(null, depths > k, depths >= k) for k in range(tickets.shape[1])]


class SingleListScheme(GreenListScheme):
    """A scheme with one green list, which holds a share `gamma` of the tokens and adds `delta`."""

    gamma: Share = 0.25
    delta: Bias = 2.0

    @property
    def layer_names(self) -> tuple[str, ...]:
        return ("green",)

    @property
    def green_share(self) -> float:
        return self.gamma

    @property
    def biases(self) -> tuple[float, ...]:
        return (self.delta,)
