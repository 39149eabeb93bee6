"""How replies are drawn."""

import hashlib
import math
import secrets
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from countermark.errors import CountermarkError
from countermark.kernels.arrays import Words


def is_greedy(
    temperature: float | None, top_k: int | None, top_p: float | None, min_p: float | None = None
) -> bool:
    """Whether these settings leave the best token all but certain. None means unset."""
    cold = temperature is not None and temperature < 0.02
    return cold or top_k == 1 or (top_p is not None and top_p < 0.02) or (min_p or 0) > 0.98


@dataclass(frozen=True)
class Sampling:
    """Temperature 0, or a `top_k` of 1, is greedy. A `top_k` of 0 keeps every token."""

    max_tokens: int = 200
    min_tokens: int = 0
    temperature: float = 0.7
    top_k: int = 0
    top_p: float = 1.0

    def __post_init__(self) -> None:
        for valid, problem in (
            (self.max_tokens >= 1, "max tokens must be at least 1"),
            (0 <= self.min_tokens <= self.max_tokens, "min tokens must be from 0 to max tokens"),
            (0 <= self.temperature < math.inf, "the temperature must be 0 or more"),
            (self.top_k >= 0, "top-k must be 0 or more"),
            (0 < self.top_p <= 1, "top-p must be above 0 and at most 1"),
        ):
            if not valid:
                raise CountermarkError(problem)

    @property
    def greedy(self) -> bool:
        return is_greedy(self.temperature, self.top_k, self.top_p)


def row_seeds(seed: int | None, labels: Iterable[object]) -> Words:
    """One seed for each label, the same whatever batch the label falls in."""
    seed = secrets.randbits(64) if seed is None else seed
    digests = (hashlib.blake2b(f"{seed}/{label}".encode(), digest_size=8) for label in labels)
    return np.array([int.from_bytes(digest.digest()) for digest in digests], np.uint64)
