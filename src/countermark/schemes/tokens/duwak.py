"""Duwak (Zhu et al.): a green list, and a second key that says when to use contrastive search."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from pydantic import Field

from countermark.kernels.arrays import Flags, Ints
from countermark.kernels.prf import contexts_at, hash_contexts, next_contexts
from countermark.kernels.siphash import key_words
from countermark.schemes.interfaces import Goal, KeyMaterial, LayerEvidence, Marker
from countermark.schemes.tokens.base import MAX_CONTEXT
from countermark.schemes.tokens.green import Bias, Share, SingleListScheme
from countermark.schemes.tokens.marker import TokenMarker
from countermark.stats.nulls import log_signed_tail
from countermark.text.document import Readout

# Similarities are counted in steps of one over this.
STEPS = 32


class Duwak(SingleListScheme):
    """Duwak's two marks: a green list, and contrastive search at a keyed share `eta` of the steps.

    There the best `candidates` compete on being unlike the text so far, with weight `alpha`. That
    leaves their hidden states less like earlier ones, which only a detector with the model can see.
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

    def build_marker(self, key: KeyMaterial, goal: Goal) -> Marker:
        return ContrastiveMarker(self, key, goal)

    def searches(self, keys: Sequence[bytes], contexts: Ints) -> Flags:
        """Whether the step after each window is one of contrastive search."""
        return hash_contexts(key_words(keys[1])[None], contexts)[:, 0] < self.eta * 2.0**64

    def model_layer(
        self, keys: Sequence[bytes], tokens: Ints, readout: Readout
    ) -> LayerEvidence | None:
        """Test the second mark. Steps with one context share one keyed coin, and are pooled."""
        if len(keys) < 2 or readout.similarities is None or len(tokens) < 2:
            return None
        contexts = contexts_at(tokens, np.arange(1, len(tokens)), self.width)
        _, firsts, pools = np.unique(contexts, axis=0, return_index=True, return_inverse=True)
        unlike = readout.similarities[1:].mean() - readout.similarities[1:]
        # A common context would otherwise stake the whole test on its one coin.
        pooled = np.bincount(pools.ravel(), unlike) / np.sqrt(np.bincount(pools.ravel()))
        weights = np.rint(STEPS * pooled).astype(np.int64)
        heads = self.searches(keys, contexts[firsts])
        return LayerEvidence("contrast", log_signed_tail(weights, heads, self.eta))


@dataclass(frozen=True, eq=False, repr=False)
class ContrastiveMarker(TokenMarker):
    """Duwak's marker. `step` adds the green list, and the decoding loop then does the search."""

    scheme: Duwak
    decoding = "contrastive"

    def searches(self, history: Ints) -> Flags:
        """Whether each row's next token is to be chosen by contrastive search."""
        contexts, _ = next_contexts(history, self.scheme.width, self.scheme.repeat_width)
        return self.scheme.searches(self.key.keys, contexts)
