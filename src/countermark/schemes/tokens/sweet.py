"""SWEET (Lee et al.): a green list that leaves alone the steps at which the model is sure."""

import numpy as np
from pydantic import Field

from countermark.kernels.arrays import Floats, Ints, Logits, Words
from countermark.kernels.softmax import entropies
from countermark.schemes.tokens.green import Bias
from countermark.schemes.tokens.kgw import Kgw
from countermark.text.document import Readout


class Sweet(Kgw):
    """SWEET: KGW on only those steps whose entropy is above a threshold, as suits code.

    A detector with the model counts only those steps. Without it every token counts, which is as
    valid and finds less.
    """

    name = "sweet"

    delta: Bias = 4.0
    # In nats, after temperature. An even choice between two tokens falls just short.
    entropy: float = Field(default=0.7, ge=0, le=10)

    def embed(self, logits: Logits, seeds: Words, symbols: Ints, push: Floats) -> None:
        # A steered text that lags cannot afford to be as choosy.
        open_steps = entropies(logits) * np.maximum(push, 1) ** 2 > self.entropy
        super().embed(logits, seeds, symbols, push * open_steps)

    def weights(self, readout: Readout) -> Ints:
        if readout.entropies is None:
            return super().weights(readout)
        return (readout.entropies > self.entropy).astype(np.int64)
