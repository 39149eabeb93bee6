"""Sampling settings and per-row seeds, which every engine shares. Nothing here needs torch."""

import hashlib
import math
import secrets
from collections.abc import Iterable
from typing import Annotated, Any, TypeVar, cast, dataclass_transform

import numpy as np
from pydantic import ConfigDict, Field, ValidationError
from pydantic.dataclasses import dataclass

from countermark.errors import CountermarkError
from countermark.kernels.arrays import Words

Settings = TypeVar("Settings")
_MIN_TOKENS_RULE = "min tokens must be from 0 to max tokens"


def is_greedy(
    temperature: float | None, top_k: int | None, top_p: float | None, min_p: float | None = None
) -> bool:
    """Whether these settings leave the best token all but certain. None means unset."""
    cold = temperature is not None and temperature < 0.02
    return cold or top_k == 1 or (top_p is not None and top_p < 0.02) or (min_p or 0) > 0.98


def _first_problem(error: ValidationError, settings: Any) -> str:
    first, fields = error.errors()[0], settings.__pydantic_fields__
    if not first["loc"]:
        return first["msg"].removeprefix("Value error, ")
    # pydantic names a positional argument by its index.
    field = {**dict(enumerate(fields.values())), **fields}.get(name := first["loc"][0])
    return str(field.description) if field else f"there is no setting {name!r}"


@dataclass_transform(frozen_default=True)
def validated(cls: type[Settings]) -> type[Settings]:
    """Make a frozen pydantic dataclass, whose error for a bad field is that field's description."""
    checked: Any = dataclass(cls, frozen=True, config=ConfigDict(extra="forbid"))
    validate = checked.__init__

    def initialize(self: Settings, *arguments: Any, **options: Any) -> None:
        try:
            validate(self, *arguments, **options)
        except ValidationError as error:
            raise CountermarkError(_first_problem(error, checked)) from None

    checked.__init__ = initialize
    return cast(type[Settings], checked)


@validated
class Sampling:
    """A reply's length, and how its tokens are sampled. A `top_k` of 0 keeps every token."""

    max_tokens: Annotated[int, Field(ge=1, description="max tokens must be at least 1")] = 200
    min_tokens: Annotated[int, Field(ge=0, description=_MIN_TOKENS_RULE)] = 0
    temperature: Annotated[
        float, Field(ge=0, lt=math.inf, description="the temperature must be 0 or more")
    ] = 0.7
    top_k: Annotated[int, Field(ge=0, description="top-k must be 0 or more")] = 0
    top_p: Annotated[
        float, Field(gt=0, le=1, description="top-p must be above 0 and at most 1")
    ] = 1.0

    def __post_init__(self) -> None:
        if self.min_tokens > self.max_tokens:
            raise ValueError(_MIN_TOKENS_RULE)

    @property
    def greedy(self) -> bool:
        return is_greedy(self.temperature, self.top_k, self.top_p)


def row_seeds(seed: int | None, labels: Iterable[object]) -> Words:
    """A 64-bit seed for each label, which depends only on `seed` and that label.

    With a `seed` of None they are random.
    """
    seed = secrets.randbits(64) if seed is None else seed
    digests = (hashlib.blake2b(f"{seed}/{label}".encode(), digest_size=8) for label in labels)
    return np.array([int.from_bytes(digest.digest()) for digest in digests], np.uint64)
