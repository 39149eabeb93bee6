"""The templates for schemes that mark a model's choice of tokens.

A `TokenScheme` hashes each step's context into a seed. A seed and a token give a *ticket*: the 32
bits of PRF output that SynthID calls a g-value. The scheme says how tickets change the logits, and
how they are scored. Repeats, spans, payloads, steering and the engines are handled for it.
"""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from countermark.kernels.arrays import Flags, Floats, Ints, Logits, Tickets, Words
from countermark.kernels.prf import draw_tickets, hash_contexts
from countermark.schemes.base import Scheme
from countermark.schemes.interfaces import (
    Goal,
    Issued,
    KeyMaterial,
    LayerEvidence,
    Marker,
    Prompts,
    SchemeDetector,
)
from countermark.schemes.tokens.detector import TokenDetector
from countermark.schemes.tokens.gpu_spec import GpuForm
from countermark.schemes.tokens.keyed import KeyedScheme, ScoredTokens
from countermark.schemes.tokens.marker import TokenMarker
from countermark.schemes.tokens.payload_error import WrongMessages
from countermark.stats.nulls import Null
from countermark.text.document import Readout

MAX_CONTEXT = 16
MAX_LAYERS = 8
# Entropy weights are whole numbers up to this, so that their weighted sum has an exact tail.
WEIGHT_LEVELS = 7


@dataclass(frozen=True)
class LayerTest:
    """The scores of one layer alone. Each follows `null`, or is 0 if the token is not `counted`."""

    null: Null
    scores: Floats | Flags
    counted: Flags | None = None


def nested_names(layers: int) -> tuple[str, ...]:
    """The names of nested layers: outer, inner, inner-2 and so on."""
    return ("outer", "inner", *(f"inner-{depth}" for depth in range(2, layers)))[:layers]


class TokenScheme(Scheme):
    """A scheme that keys each token's PRF by the `width` tokens before it.

    A subclass gives `width`, `embed`, `scores` and `null`. All arrays have one row for each
    position, or for each text of a batch. An outer-only export holds fewer subkeys, so the scoring
    methods take the number of layers from their input.
    """

    needs_model = True
    hashes_contexts = True
    # Whether the mark leaves each step's distribution as it was, over a random key.
    distortion_free: ClassVar[bool] = False

    @property
    @abstractmethod
    def width(self) -> int:
        """The context width: how many earlier tokens the seeds depend on."""

    @abstractmethod
    def embed(self, logits: Logits, seeds: Words, symbols: Ints, push: Floats) -> Ints | None:
        """Mark `logits` [rows, vocabulary] in place.

        A row's `push` is the watermark's strength: 0 to skip it, 1 as usual, more when steered. A
        scheme that leaves rows one token may return them, which spares the engine a second pass.
        """

    @abstractmethod
    def scores(self, tickets: Tickets) -> Floats:
        """Each token's evidence from all layers together, given its tickets [tokens, layers]."""

    @abstractmethod
    def null(self, layers: int) -> Null:
        """The distribution of `scores` in unmarked text."""

    def build_detector(self, key: KeyMaterial, issued: Issued) -> SchemeDetector:
        return TokenDetector(self, key, issued)

    def build_marker(self, key: KeyMaterial, goal: Goal) -> Marker:
        return TokenMarker(self, key, goal)

    def keyed(self, key: KeyMaterial, payload_bits: int = 0) -> KeyedScheme:
        return KeyedScheme(self, key, payload_bits)

    # The PRF.

    def seeds(self, keys: Words, contexts: Ints) -> Words:
        """keys [layers, 2], contexts [rows, width] with the latest token first -> [rows, any]."""
        return hash_contexts(keys, contexts)

    def deciding_seeds(self, seeds: Words, tokens: Ints) -> Words:
        """[rows, layers]: which of the `seeds` key these tokens. Self-hashing uses the token."""
        return seeds

    def tickets(self, seeds: Words, tokens: Ints, symbols: Ints) -> Tickets:
        """[rows, layers]: the PRF's output for each token, uniform over keys."""
        return draw_tickets(seeds, tokens, symbols)

    @property
    def token_layers(self) -> int:
        """How many of the subkeys give tickets."""
        return len(self.layer_names)

    @property
    def repeat_width(self) -> int:
        """A step is neither marked nor scored if this many tokens before it came before.

        Reused tickets would bend a distortion-free scheme. For the others this only breaks loops.
        """
        return self.width if self.distortion_free else max(self.width, 4)

    # Marking.

    @property
    def biases(self) -> tuple[float, ...]:
        """What each green list adds to its tokens' logits, outermost first. Empty with no list."""
        return ()

    @property
    def unmarked_share(self) -> float:
        """The share of steps left to true randomness."""
        return 0.0

    def push_for(self, need: float) -> float:
        """The push that has each token score `need` standard deviations above chance, roughly."""
        return min(1 + 1.1 * (need - 0.85), 5.0)

    def gpu_form(self) -> GpuForm | None:
        """How the Triton kernels can take `embed`'s place. They need `push_for` a capped line."""
        return None

    # Detecting.

    def weights(self, readout: Readout) -> Ints:
        """How much each token counts when the detector has a model."""
        return np.rint(readout.weights * WEIGHT_LEVELS).astype(np.int64)

    def model_layer(
        self, keys: Sequence[bytes], tokens: Ints, readout: Readout
    ) -> LayerEvidence | None:
        """A test that only a model can make, under a subkey that gives no tickets."""
        return None

    def layer_tests(self, tickets: Tickets) -> list[LayerTest]:
        """Each layer's tickets, scored as if it were the only one."""
        null = self.null(1)
        return [LayerTest(null, self.scores(column[:, None].copy())) for column in tickets.T]

    def shades(self, tickets: Tickets) -> Ints:
        """For highlighting: 0 where a token shows no mark, else the layer that it shows, from 1."""
        mean, _ = self.null(tickets.shape[1]).moments
        return (self.scores(tickets) > mean).astype(np.int64)


class PayloadScheme(TokenScheme):
    """A token scheme whose tickets also depend on a few bits of a message: the step's symbol."""

    has_token_payloads = True

    @abstractmethod
    def symbol_shape(self, bits: int) -> tuple[int, int]:
        """How many bits a symbol has, and how many bits apart symbols start."""

    @abstractmethod
    def symbol_table(self, scored: ScoredTokens, shape: tuple[int, int]) -> Logits:
        """[slots, symbols]: the summed log-likelihood ratio of each symbol in each slot."""

    @abstractmethod
    def wrong_messages(
        self, keyed: KeyedScheme, scored: ScoredTokens, table: Logits, message: int, tried: float
    ) -> WrongMessages:
        """How `message`, the best of `tried` in the tokens' `table`, could be wrong."""


class PositionScheme(Scheme):
    """A distortion-free scheme whose choice depends on a token's position, not on its context."""

    @abstractmethod
    def choose(self, keys: Sequence[bytes], step: int, logits: Logits, row_seeds: Words) -> None:
        """Leave each row of `logits` one token: the text's token number `step`."""

    def build_marker(self, key: KeyMaterial, goal: Goal) -> Marker:
        return _PositionMarker(self, key, goal)


@dataclass(frozen=True, eq=False, repr=False)
class _PositionMarker(Marker):
    scheme: PositionScheme

    def step(
        self, history: Ints, logits: Logits, row_seeds: Words, prompts: Prompts = None
    ) -> None:
        self.scheme.choose(self.key.keys, history.shape[1], logits, row_seeds)
