"""KGW: one green list, seeded as in either of Kirchenbauer et al.'s papers (2023, 2024)."""

from typing import Literal

import numpy as np
from pydantic import Field

from countermark.kernels.arrays import Floats, Ints, Logits, Words
from countermark.kernels.green_list import bias_self_hash, self_hash_seeds
from countermark.kernels.prf import START, hash_contexts
from countermark.schemes.tokens.base import MAX_CONTEXT
from countermark.schemes.tokens.gpu_spec import GpuForm
from countermark.schemes.tokens.green import SingleListScheme

# The papers' widths. Self-hash counts the candidate token as its fourth.
USUAL_CONTEXT = {"window": 1, "minhash": 4, "selfhash": 3}
# Stands for the candidate token among the members of a self-hash window.
CANDIDATE = START + 1


class Kgw(SingleListScheme):
    """The green-list watermark of Kirchenbauer et al., with three ways to hash the context.

    `window` hashes all of it, which by default is the previous token.
    `minhash` lets the context's token with the lowest hash decide, so most edits nearby change
    nothing. `selfhash` makes that choice anew for each candidate, which is in the running itself.
    """

    name = "kgw"

    hashing: Literal["window", "minhash", "selfhash"] = "window"
    context: int = Field(
        default_factory=lambda settings: USUAL_CONTEXT[settings["hashing"]], ge=1, le=MAX_CONTEXT
    )

    @property
    def width(self) -> int:
        return self.context

    def seeds(self, keys: Words, contexts: Ints) -> Words:
        if self.hashing == "window":
            return hash_contexts(keys, contexts)
        if self.hashing == "selfhash":
            contexts = np.concatenate((contexts, np.full((len(contexts), 1), CANDIDATE)), axis=1)
        members = hash_contexts(keys, contexts.reshape(-1, 1)).reshape(contexts.shape)
        if self.hashing == "selfhash":
            return members
        # A minimum is not uniform, so it is hashed once more, as a message of another length.
        return hash_contexts(keys, members.min(axis=1, keepdims=True).view(np.int64).repeat(2, 1))

    def deciding_seeds(self, seeds: Words, tokens: Ints) -> Words:
        return self_hash_seeds(seeds, tokens) if self.hashing == "selfhash" else seeds

    def embed(self, logits: Logits, seeds: Words, symbols: Ints, push: Floats) -> None:
        if self.hashing == "selfhash":
            bias_self_hash(logits, seeds, self.cut, self.delta, push)
        else:
            super().embed(logits, seeds, symbols, push)

    def gpu_form(self) -> GpuForm | None:
        if self.hashing == "selfhash":
            return None
        return GpuForm(self.context, minhash=self.hashing == "minhash", cut=self.cut)
