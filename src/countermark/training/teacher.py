"""The loss of logit-based distillation: how far the student is from a marked teacher."""

from typing import Any

import numpy as np
import torch

from countermark.kernels.arrays import Ints, Logits
from countermark.kernels.prf import contexts_at, earlier_followers
from countermark.schemes.tokens.keyed import KeyedScheme
from countermark.training.finetune import PADDING, next_logits

# Stands for the log of zero, which would make the divergence undefined.
NEVER = -1e4
NO_PAIRS = np.zeros(0, np.int64), np.zeros(0, np.int64)


def block_windows(block: Ints, width: int) -> Ints:
    """The context of each token but the first, [length - 1, width]."""
    return contexts_at(block, np.arange(1, len(block)), width)


def spent_biases(keyed: KeyedScheme, block: Ints) -> tuple[Ints, Ints, Logits]:
    """Steps, the tokens that followed each one's context earlier in the block, and their biases.

    Detection counts such a pair once, so favouring it again would only teach the student to loop.
    """
    scheme, windows = keyed.scheme, block_windows(block, keyed.scheme.width)
    steps, tokens = earlier_followers(windows, block[1:])
    seeds = scheme.deciding_seeds(keyed.seeds(windows[steps]), tokens)
    depths = scheme.shades(scheme.tickets(seeds, tokens, np.zeros_like(tokens)))
    return steps, tokens, np.cumsum([0, *scheme.biases], dtype=np.float32)[depths]


def mark_rows(keyed: KeyedScheme, windows: Ints, logits: Logits, push: float = 1.0) -> None:
    """Mark each row of `logits` in place, as the step after its window."""
    symbols, pushes = np.zeros(len(windows), np.int64), np.full(len(windows), push)
    keyed.scheme.embed(logits, keyed.seeds(windows), symbols, pushes)


class MarkedTeacher:
    """The KL divergence between the student and the teacher's marked distribution.

    For a green list it is taken from the student's side. From the teacher's, a student that knows
    only some lists spreads its bets over all the others, and writes gibberish. A scheme that picks
    one token leaves no such choice.
    """

    def __init__(self, network: Any, keyed: KeyedScheme, push: float = 1.0) -> None:
        self._network, self._keyed, self._push = network, keyed, push
        self._green = bool(keyed.scheme.biases)

    def log_chances(self, tokens: torch.Tensor) -> torch.Tensor:
        """[rows * (length - 1), vocabulary]."""
        keyed, scheme = self._keyed, self._keyed.scheme
        with torch.no_grad():
            logits = next_logits(self._network, tokens).float().cpu()
        plain = logits.softmax(dim=2) if scheme.unmarked_share else None
        for block, rows in zip(tokens.clamp(min=0).cpu().numpy(), logits.numpy(), strict=True):
            spent = spent_biases(keyed, block)[:2] if self._green else NO_PAIRS
            unmarked = rows[spent]
            mark_rows(keyed, block_windows(block, scheme.width), rows, self._push)
            rows[spent] = unmarked
        if plain is not None:
            logits = logits.softmax(dim=2).lerp_(plain, scheme.unmarked_share).log_()
        return logits.flatten(0, 1).to(tokens.device).log_softmax(dim=1).clamp_(min=NEVER)

    def __call__(self, student: Any, tokens: torch.Tensor) -> torch.Tensor:
        own = next_logits(student, tokens).flatten(0, 1).log_softmax(dim=1)
        taught = self.log_chances(tokens)
        first, second = (own, taught) if self._green else (taught, own)
        divergences = (first.exp() * (first - second)).sum(dim=1)
        return divergences[tokens[:, 1:].flatten() != PADDING].mean()
