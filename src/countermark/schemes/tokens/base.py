"""What a token scheme fills in. Repeats, thresholds, spans and engines are handled for it."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from countermark.kernels.arrays import Flags, Floats, Ints, Logits, Tickets, Words
from countermark.kernels.contexts import hash_windows
from countermark.kernels.tickets import draw_tickets
from countermark.schemes.base import LayerEvidence, Scheme
from countermark.stats.nulls import Null

MAX_CONTEXT = 16
MAX_LAYERS = 8
WEIGHT_LEVELS = 7


class Readout(NamedTuple):
    """What a model makes of each token of a finished text. None of it may depend on a key.

    `weights` are from 0 to 1. `entropies` are of the step, in nats and after temperature.
    `similarities` hold the greatest cosine of the token's hidden state with a recent one.
    """

    weights: Floats
    entropies: Floats | None = None
    similarities: Floats | None = None


@dataclass(frozen=True)
class LayerTest:
    """One layer's own evidence: each token's score from `null`, or 0 if it is not `counted`."""

    null: Null
    scores: Floats | Flags
    counted: Flags | None = None


def telling(tokens: Ints) -> Flags:
    """Tokenizers give their lowest ids to punctuation and common words, which are often forced."""
    return tokens >= 500


def nested_names(layers: int) -> tuple[str, ...]:
    return ("outer", "inner", *(f"inner-{depth}" for depth in range(2, layers)))[:layers]


class PositionScheme(Scheme):
    """A distortion-free scheme whose choice depends on a token's position, not on its context."""

    @abstractmethod
    def choose(self, keys: Sequence[bytes], step: int, logits: Logits, row_seeds: Words) -> None:
        """Leave each row of `logits` only its token number `step`."""


class TokenScheme(Scheme):
    """All arrays have one row for each position, or for each text of a batch.

    An exported profile holds fewer subkeys, so the scoring methods take the number of layers from
    their input.
    """

    needs_model = True
    # Whether the mark leaves each step's distribution as it was, over a random key.
    distortion_free: ClassVar[bool] = False

    @property
    @abstractmethod
    def width(self) -> int:
        """How many earlier tokens the seeds depend on."""

    @property
    def repeat_width(self) -> int:
        """A step whose last so many tokens came before is neither marked nor scored.

        Reused tickets would bend a distortion-free scheme. For the others this only breaks loops.
        """
        return self.width if self.distortion_free else max(self.width, 4)

    @property
    def token_layers(self) -> int:
        """How many of the subkeys mark tokens."""
        return len(self.layer_names)

    @property
    def unmarked_share(self) -> float:
        """The share of steps left to true randomness."""
        return 0.0

    def push_for(self, need: float) -> float:
        """The push that has each token score `need` standard deviations above chance, roughly."""
        return min(1 + 1.1 * (need - 0.85), 5.0)

    def seeds(self, keys: Words, windows: Ints) -> Words:
        """keys [layers, 2], windows [rows, width] with the latest token first -> [rows, any]."""
        return hash_windows(keys, windows)

    def deciding_seeds(self, seeds: Words, tokens: Ints) -> Words:
        """[rows, layers]: the seeds from which these tokens' tickets are drawn."""
        return seeds

    def tickets(self, seeds: Words, tokens: Ints, symbols: Ints) -> Tickets:
        return draw_tickets(seeds, tokens, symbols)

    def weights(self, readout: Readout) -> Ints:
        """How much each token counts where the detector has a model."""
        return np.rint(readout.weights * WEIGHT_LEVELS).astype(np.int64)

    def model_layer(
        self, keys: Sequence[bytes], tokens: Ints, readout: Readout
    ) -> LayerEvidence | None:
        """A test that only a model can make, under a subkey that draws no tickets."""
        return None

    @abstractmethod
    def embed(self, logits: Logits, seeds: Words, symbols: Ints, push: Floats) -> Ints | None:
        """Mark `logits` in place. A row's push is 0 to skip it, 1 as usual, more when steered.

        A scheme that calls `pick` may return its result, which spares the engine a second pass.
        """

    @abstractmethod
    def scores(self, tickets: Tickets) -> Floats:
        """Each token's evidence from all layers together."""

    @abstractmethod
    def null(self, layers: int) -> Null:
        """The distribution of `scores` in unmarked text."""

    def layer_tests(self, tickets: Tickets) -> list[LayerTest]:
        """Each layer's tickets, scored as if it were the only one."""
        null = self.null(1)
        return [LayerTest(null, self.scores(column[:, None].copy())) for column in tickets.T]

    def shades(self, tickets: Tickets) -> Ints:
        """For colouring: 0 where a token shows no mark, else the layer it speaks for, from 1."""
        mean, _ = self.null(tickets.shape[1]).moments
        return (self.scores(tickets) > mean).astype(np.int64)


class PayloadScheme(TokenScheme):
    """A token scheme whose tickets also depend on a few bits of a message, the step's symbol."""

    @abstractmethod
    def symbol_shape(self, bits: int) -> tuple[int, int]:
        """How many bits a symbol has, and how many bits apart symbols start."""

    @abstractmethod
    def symbol_table(
        self, seeds: Words, tokens: Ints, slots: Ints, shape: tuple[int, int]
    ) -> Logits:
        """[slots, symbols]: the summed log-likelihood ratio of each symbol in each slot."""
