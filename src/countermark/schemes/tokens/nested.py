"""*A Nested Watermark for Large Language Models*: green lists within green lists."""

from typing import Annotated, Any, Self

import numpy as np
from pydantic import BeforeValidator, Field, model_validator

from countermark.kernels.arrays import Ints, Words
from countermark.kernels.prf import hash_contexts
from countermark.schemes.tokens.base import MAX_CONTEXT, MAX_LAYERS, nested_names
from countermark.schemes.tokens.gpu_spec import GpuForm
from countermark.schemes.tokens.green import Bias, GreenListScheme, Share

Offset = Annotated[int, Field(ge=1, le=MAX_CONTEXT)]


def _listed(value: Any) -> Any:
    return value.strip("[]()").split(",") if isinstance(value, str) else value


class Nested(GreenListScheme):
    """The nested watermark: each layer has its own key, and a green list inside the one before.

    Layer k hashes the one token `offsets[k]` places back, and adds `deltas[k]`.
    """

    name = "nested"

    gamma: Share = 0.5
    deltas: Annotated[
        tuple[Bias, ...], BeforeValidator(_listed), Field(min_length=1, max_length=MAX_LAYERS)
    ] = (1.5, 2.5)
    offsets: Annotated[tuple[Offset, ...], BeforeValidator(_listed)] = Field(
        default_factory=lambda settings: tuple(range(1, len(settings["deltas"]) + 1))
    )

    @model_validator(mode="after")
    def _one_offset_a_layer(self) -> Self:
        if not len(self.deltas) == len(self.offsets) == len(set(self.offsets)):
            raise ValueError("offsets must all differ, and there must be one for each delta")
        return self

    @property
    def layer_names(self) -> tuple[str, ...]:
        return nested_names(len(self.deltas))

    @property
    def width(self) -> int:
        return max(self.offsets)

    @property
    def green_share(self) -> float:
        return self.gamma

    @property
    def biases(self) -> tuple[float, ...]:
        return self.deltas

    def seeds(self, keys: Words, contexts: Ints) -> Words:
        seeds = np.empty((len(contexts), len(keys)), np.uint64)
        for layer, offset in enumerate(self.offsets[: len(keys)]):
            column = contexts[:, offset - 1 : offset].copy()
            seeds[:, layer : layer + 1] = hash_contexts(keys[layer : layer + 1], column)
        return seeds

    def gpu_form(self) -> GpuForm:
        return GpuForm(1, offsets=self.offsets, cut=self.cut)
