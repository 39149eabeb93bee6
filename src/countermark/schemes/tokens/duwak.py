"""Duwak (Zhu et al.): a green list, and a second key that says when to use contrastive search."""

from collections.abc import Sequence

import numpy as np
from pydantic import Field

from countermark.kernels.arrays import Flags, Ints
from countermark.kernels.contexts import hash_windows, windows_at
from countermark.kernels.siphash import key_words
from countermark.schemes.base import LayerEvidence
from countermark.schemes.tokens.base import MAX_CONTEXT, Readout
from countermark.schemes.tokens.green import Bias, Share, SingleListScheme
from countermark.stats.coins import log_signed_tail

# Similarities are counted in steps of one over this.
STEPS = 32


class Duwak(SingleListScheme):
    """At a share `eta` of the steps, the best few tokens compete on being unlike the text so far.

    That leaves their hidden states less like earlier ones, which only the model can show.
    """

    name = "duwak"

    gamma: Share = 0.5
    delta: Bias = 2.5
    context: int = Field(default=1, ge=1, le=MAX_CONTEXT)
    eta: Share = 0.5
    alpha: float = Field(default=0.6, gt=0, lt=1)
    candidates: int = Field(default=4, ge=2, le=32)

    @property
    def layer_names(self) -> tuple[str, ...]:
        return ("green", "contrast")

    @property
    def token_layers(self) -> int:
        return 1

    @property
    def width(self) -> int:
        return self.context

    def searches(self, keys: Sequence[bytes], windows: Ints) -> Flags:
        """Whether the step after each window is one of contrastive search."""
        return hash_windows(key_words(keys[1])[None], windows)[:, 0] < self.eta * 2.0**64

    def model_layer(
        self, keys: Sequence[bytes], tokens: Ints, readout: Readout
    ) -> LayerEvidence | None:
        """Steps with one context share one coin, so their scores are pooled."""
        if len(keys) < 2 or readout.similarities is None or len(tokens) < 2:
            return None
        windows = windows_at(tokens, np.arange(1, len(tokens)), self.width)
        _, firsts, pools = np.unique(windows, axis=0, return_index=True, return_inverse=True)
        unlike = readout.similarities[1:].mean() - readout.similarities[1:]
        # A common context would otherwise stake the whole test on its one coin.
        pooled = np.bincount(pools.ravel(), unlike) / np.sqrt(np.bincount(pools.ravel()))
        weights = np.rint(STEPS * pooled).astype(np.int64)
        heads = self.searches(keys, windows[firsts])
        return LayerEvidence("contrast", log_signed_tail(weights, heads, self.eta))
