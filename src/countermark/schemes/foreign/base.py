"""What the marks of other tools share: keys that are integers, and the search for a span."""

import math
import re
from abc import abstractmethod
from collections.abc import Iterable, Sequence
from typing import Annotated, Any, ClassVar, NamedTuple, Self

import numpy as np
from pydantic import AfterValidator, Field

from countermark.errors import CountermarkError
from countermark.kernels.arrays import Floats, Ints
from countermark.schemes.base import Evidence, SequenceScheme
from countermark.schemes.interfaces import LayerEvidence
from countermark.schemes.tokens.keyed import is_rare
from countermark.stats.nulls import Null
from countermark.stats.spans import EDGE_DOUBT, span_test

Width = Annotated[int, Field(ge=1, le=64)]


def _on_cpu(device: str) -> str:
    if device != "cpu":
        raise ValueError(
            "transformers draws other random numbers on each kind of device, and only the CPU's "
            "can be read here"
        )
    return device


Device = Annotated[str, AfterValidator(_on_cpu)]

# A key that is one of fewer than this many is guessable: strangers will have picked it too.
FEW_KEYS = 10**7
# Two keys are related if independent ones would share as many numbers with less than this
# probability.
COINCIDENCE = 1e-3


class WholeTest(NamedTuple):
    """The test of a whole sequence, with each scored token's position and log likelihood ratio."""

    positions: Ints
    log_ratios: Floats
    log_p: float
    z: float

    @classmethod
    def under(cls, null: Null, tokens: Ints, positions: Ints, scores: Floats) -> Self:
        """The test of the sum of `scores` [positions], each of which follows `null` if unmarked."""
        count, total = len(scores), float(scores.sum())
        return cls(
            positions,
            null.sharpened_log_ratios(scores, is_rare(tokens[positions])),
            null.log_tail(count, total) if count else 0.0,
            float(null.z(np.array(count), np.array(total))),
        )


def first_occurrences(names: Ints) -> Ints:
    """The index at which each distinct value first occurs, in order."""
    return np.sort(np.unique(names, return_index=True)[1])


class ForeignScheme(SequenceScheme):
    """The template for another tool's mark. Settings have that tool's names and defaults."""

    detects_only = True
    # What the secret file must hold, the numbers allowed in it, and how many there may be.
    key_form: ClassVar[str]
    key_range: ClassVar[range]
    most_keys: ClassVar[int] = 1
    # The tool's default, or the key in its examples.
    published: ClassVar[tuple[int, ...]] = ()

    @property
    def layer_names(self) -> tuple[str, ...]:
        return ("tokens",)

    def keys_from(self, secret: bytes | None) -> tuple[bytes, ...]:
        """Parse the tool's key. It is stored with the settings, since others make another mark."""
        listed = (secret or b"").strip(b"[]() \t\r\n,")
        words = re.split(rb"[\s,]+", listed, maxsplit=self.most_keys)
        if len(words) > self.most_keys or not all(
            re.fullmatch(rb"-?\d{1,20}", word) and int(word) in self.key_range for word in words
        ):
            raise CountermarkError(
                f"{self.name} detects the marks of a key that you already have: give "
                f"--secret-file, holding {self.key_form}"
            )
        numbers = ",".join(str(int(word)) for word in words)
        return (f"{self.name} {self.model_dump_json()} {numbers}".encode(),)

    @staticmethod
    def numbers(keys: Sequence[bytes]) -> tuple[int, ...]:
        """The integers of the tool's key, from what `keys_from` stored."""
        return tuple(map(int, keys[0].rpartition(b" ")[2].split(b",")))

    def is_guessable(self, keys: Sequence[bytes]) -> bool:
        numbers = self.numbers(keys)
        return self._is_one_of_few(numbers) or self._are_related(numbers, self.published)

    def _pool(self, numbers: Sequence[int]) -> range:
        """The range from which the key's numbers seem to have been drawn."""
        return range(min(0, *numbers), max(0, *numbers) + 1)[: 2**62]

    def _effects(self, numbers: Iterable[int]) -> list[int]:
        """Each number reduced so that two that make the same mark are equal."""
        return list(numbers)

    def _is_one_of_few(self, numbers: Sequence[int]) -> bool:
        return math.comb(len(self._pool(numbers)), len(set(self._effects(numbers)))) < FEW_KEYS

    def _are_related(self, numbers: Sequence[int], others: Sequence[int]) -> bool:
        """Whether two keys share more numbers than independent ones plausibly would."""
        ours, theirs = set(self._effects(numbers)), set(self._effects(others))
        shared, probability = len(ours & theirs), min(1, len(theirs) / len(self._pool(numbers)))
        return math.comb(len(ours), shared) * probability**shared < COINCIDENCE

    @abstractmethod
    def test_whole(self, keys: Sequence[bytes], tokens: Ints) -> WholeTest:
        """Score the tokens, counting a repeat only once, and test their sum."""

    @abstractmethod
    def original_scores(self, keys: Sequence[bytes], tokens: Sequence[int]) -> dict[str, Any]:
        """What the other tool's detector reports for these token ids. No verdict rests on it."""

    def examine(self, keys: Sequence[bytes], tokens: Ints) -> Evidence:
        positions, log_ratios, whole_log_p, z = self.test_whole(keys, tokens)
        count = len(positions)
        test = span_test(np.array([whole_log_p]), log_ratios, np.array([0, count]), np.zeros(1))
        log_p, span = float(test.log_p[0]), (0, len(tokens))
        start, end = test.span_start[0], test.span_end[0]
        outside = log_ratios.sum() - log_ratios[start:end].sum()
        if log_p < test.whole_log_p[0] and outside < -EDGE_DOUBT:
            span = int(positions[start]), int(positions[end - 1]) + 1
        return Evidence(log_p, count, *span, (LayerEvidence(self.layer_names[0], log_p, z),))
