"""MPAC (Yoo, Ahn and Kwak, 2024): the favoured colour list spells one digit of the message."""

import numpy as np
from pydantic import Field

from countermark.kernels.arrays import Ints, Logits, Tickets, Words
from countermark.kernels.prf import draw_tickets
from countermark.schemes.tokens.base import MAX_CONTEXT, PayloadScheme
from countermark.schemes.tokens.gpu_spec import GpuForm
from countermark.schemes.tokens.green import Bias, GreenListScheme
from countermark.schemes.tokens.keyed import KeyedScheme, ScoredTokens
from countermark.schemes.tokens.payload_code import COLOURS, DIGIT_BITS
from countermark.schemes.tokens.payload_error import WrongMessages, wrong_blends

# A context's tokens all fall in one slot, so one recipient's favourite word could sway that slot.
VOTES = 4


class Mpac(GreenListScheme, PayloadScheme):
    """MPAC, a multi-bit green list.

    The context chooses a digit of the message, and splits the vocabulary into four colours. The
    colour whose number is that digit gets the bias.
    """

    name = "mpac"

    delta: Bias = 2.0
    context: int = Field(default=1, ge=1, le=MAX_CONTEXT)

    @property
    def layer_names(self) -> tuple[str, ...]:
        return ("colour",)

    @property
    def width(self) -> int:
        return self.context

    @property
    def green_share(self) -> float:
        return 1 / COLOURS

    @property
    def biases(self) -> tuple[float, ...]:
        return (self.delta,)

    def gpu_form(self) -> GpuForm:
        return GpuForm(self.context, cut=self.cut, turn_shift=32 - DIGIT_BITS)

    def turns(self, symbols: Ints) -> Tickets:
        return (symbols << (32 - DIGIT_BITS)).astype(np.uint32)

    def tickets(self, seeds: Words, tokens: Ints, symbols: Ints) -> Tickets:
        return draw_tickets(seeds, tokens, np.zeros_like(symbols)) + self.turns(symbols)[:, None]

    def symbol_shape(self, bits: int) -> tuple[int, int]:
        return DIGIT_BITS, DIGIT_BITS

    def symbol_table(self, scored: ScoredTokens, shape: tuple[int, int]) -> Logits:
        seeds, tokens, slots = scored.seeds, scored.tokens, scored.slots
        table = np.zeros(shape, np.float32)
        for digit in range(COLOURS):
            scores = self.scores(self.tickets(seeds, tokens, np.full(len(tokens), digit)))
            table[:, digit] = np.bincount(slots, self.null(1).log_ratios(scores), len(table))
        return table

    def wrong_messages(
        self, keyed: KeyedScheme, scored: ScoredTokens, table: Logits, message: int, tried: float
    ) -> WrongMessages:
        assert keyed.code
        colours = self.colour_counts(scored.seeds, scored.tokens, scored.slots, len(table))
        return wrong_blends(table, keyed.code.symbols(message), colours, tried)

    def colour_counts(self, seeds: Words, tokens: Ints, slots: Ints, size: int) -> Ints:
        """[size, colours]: the tokens of each colour in each slot, up to `VOTES` for a context."""
        order = np.argsort(seeds[:, 0], kind="stable")
        contexts = seeds[order, 0]
        rows = order[np.arange(len(order)) - contexts.searchsorted(contexts) < VOTES]
        tickets = self.tickets(seeds[rows], tokens[rows], np.zeros(len(rows), np.int64))
        # The digit that turns a ticket into the top quarter.
        colours = COLOURS - 1 - (tickets[:, 0] >> (32 - DIGIT_BITS)).astype(np.int64)
        cells = np.bincount(slots[rows] * COLOURS + colours, minlength=size * COLOURS)
        return cells.reshape(size, COLOURS)
