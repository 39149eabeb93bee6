"""The nested watermark: a green list inside a green list, each with its own key."""

from typing import Annotated, Any, Self

import numpy as np
from pydantic import BeforeValidator, Field, model_validator

from countermark.kernels.arrays import Ints, Words
from countermark.kernels.contexts import hash_windows
from countermark.schemes.tokens.base import MAX_CONTEXT, MAX_LAYERS, nested_names
from countermark.schemes.tokens.green import Bias, GreenListScheme, Share

Offset = Annotated[int, Field(ge=1, le=MAX_CONTEXT)]


def _listed(value: Any) -> Any:
    return value.strip("[]()").split(",") if isinstance(value, str) else value


class Nested(GreenListScheme):
    """Layer k hashes the one token `offsets[k]` places back and adds `deltas[k]`."""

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

    def seeds(self, keys: Words, windows: Ints) -> Words:
        seeds = np.empty((len(windows), len(keys)), np.uint64)
        for layer, offset in enumerate(self.offsets[: len(keys)]):
            column = windows[:, offset - 1 : offset].copy()
            seeds[:, layer : layer + 1] = hash_windows(keys[layer : layer + 1], column)
        return seeds
