"""Detects SynthID Text as transformers writes it under `SynthIDTextWatermarkingConfig`.

The key is a list of numbers, one for each layer of the tournament. An n-gram's g-value in a layer
is a bit of one fixed table. Its place there is a linear hash of the n-gram, shifted by that layer's
number. So two keys that share a number share a layer, and the test must allow for that.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, field_validator

from countermark.kernels.arrays import Ints
from countermark.kernels.prf import unrepeated_positions
from countermark.schemes.base import Evidence, Scheme
from countermark.schemes.foreign.base import Device, ForeignScheme, WholeTest, first_occurrences
from countermark.stats.corrections import Bonferroni, whole_and_span_factors
from countermark.stats.nulls import Lattice, log_lattice_tail

MULTIPLIER = 6364136223846793005
# Each round of the tournament leaves less choice to the next, so early layers weigh up to this.
TOP_WEIGHT = 4
# A layer's excess over its null mean is capped at twice the median layer's, plus this many standard
# deviations.
OUTLIER_DEVIATIONS = 3.0
# A text whose `test_whole` p-value is above this gets p = 1, and is spared the slow test.
PREFILTER_P = 0.1
# A span's edges are rounded to this many n-grams, which makes the Bonferroni factor smaller.
EDGE_STEP = 8

# transformers' examples use the first nine of these, which are synthid-text's.
_PUBLISHED = (
    *(654, 400, 836, 123, 340, 443, 597, 160, 57, 29, 590, 639, 13, 715, 468),
    *(990, 966, 226, 324, 585, 118, 504, 421, 521, 129, 669, 732, 225, 90, 960),
)


@lru_cache(maxsize=4)
def _bits(seed: int, size: int) -> NDArray[np.uint16]:
    """`torch.randint(2)` on a CPU. NumPy's old generator is the same one, seeded alike."""
    words = np.random.RandomState(seed % 2**32).randint(2**32, size=size, dtype=np.uint32)
    return (words & 1).astype(np.uint16)


def _shifts(numbers: Ints, size: int) -> Ints:
    """How far each of the key's numbers shifts an n-gram's place in a table of `size` bits."""
    return (numbers * MULTIPLIER + 1) % size


def _weights(layers: int) -> Ints:
    return np.linspace(TOP_WEIGHT, 1, layers).round().astype(np.int64)


def _distribution(scores: NDArray[np.integer]) -> Lattice:
    """The distribution of these scores, of which the least is 0."""
    values = np.flatnonzero(counts := np.bincount(scores))
    return Lattice(tuple(values.tolist()), tuple((counts[values] / len(scores)).tolist()))


def _without_outliers(sums: Ints, count: int) -> Ints:
    """The layers' sums of g-values over `count` n-grams, with outliers capped.

    A layer far above the rest is probably shared with a stranger's key. Lowering a score keeps the
    p-value valid.
    """
    usual = max(np.median(sums) - count / 2, 0)
    return np.minimum(sums, int(count / 2 + 2 * usual + OUTLIER_DEVIATIONS * math.sqrt(count) / 2))


@lru_cache(maxsize=256)
def _scores(keys: tuple[int, ...], seed: int, size: int) -> tuple[NDArray[np.uint16], Lattice]:
    """[size]: the weighted sum of g-values at each place, and its distribution over places.

    That distribution is the null. The table is not balanced and the layers share it, so the
    g-values are not independent fair coins.
    """
    scores = np.zeros(size, np.uint16)
    for weight, shift in zip(_weights(len(keys)), _shifts(np.array(keys), size), strict=True):
        scores += int(weight) * np.roll(_bits(seed, size), -shift)
    scores -= scores.min()
    return scores, _distribution(scores)


class TransformersSynthId(ForeignScheme):
    """transformers' SynthID Text: tournament sampling (Dathathri et al., 2024).

    `ngram_len` has no default in transformers. 5 is the one in its examples.
    """

    name = "transformers-synthid"
    key_form = "transformers' keys, as a list of up to 256 decimal numbers"
    key_range = range(-(2**63), 2**63)
    most_keys = 256
    published = _PUBLISHED

    ngram_len: int = Field(default=5, ge=2, le=64)
    sampling_table_size: int = Field(default=2**16, ge=2**8, le=2**24)
    sampling_table_seed: int = 0
    device: Device = "cpu"

    @field_validator("sampling_table_size")
    @classmethod
    def _power_of_two(cls, size: int) -> int:
        if size.bit_count() != 1:
            raise ValueError("only a power of two has an exact test")
        return size

    def _places(self, tokens: Ints) -> Ints:
        """Each n-gram's place in the table, before a layer's key shifts it."""
        count = max(len(tokens) - self.ngram_len + 1, 0)
        hashes = np.ones(count, np.int64)
        for offset in range(self.ngram_len):
            hashes = (hashes + tokens[offset : offset + count]) * MULTIPLIER + 1
        return hashes * MULTIPLIER % self.sampling_table_size

    def _counted(self, tokens: Ints) -> tuple[Ints, Ints]:
        """The scored tokens' positions and places. Repeated contexts and places are left out."""
        width = self.ngram_len - 1
        positions = unrepeated_positions(tokens, width)
        positions = positions[positions >= width]
        places = self._places(tokens)[positions - width]
        kept = first_occurrences(places)
        return positions[kept], places[kept]

    def test_whole(self, keys: Sequence[bytes], tokens: Ints) -> WholeTest:
        positions, places = self._counted(tokens)
        scores, null = _scores(
            self.numbers(keys), self.sampling_table_seed, self.sampling_table_size
        )
        return WholeTest.under(null, tokens, positions, scores[places].astype(np.float64))

    def examine(self, keys: Sequence[bytes], tokens: Ints) -> Evidence:
        """Test the key against all other keys from its pool of numbers.

        Independent keys often share a layer, so `test_whole` could take a stranger's text for this
        key's. Here it only serves as a prefilter and finds the span.
        """
        found, numbers = super().examine(keys, tokens), self.numbers(keys)
        if self._is_one_of_few(numbers):
            return found
        log_p = 0.0
        if found.log_p < math.log(PREFILTER_P):
            positions, places = self._counted(tokens)
            for_whole, for_span = map(Bonferroni, whole_and_span_factors(len(places)))
            log_p = for_whole.corrected(self._log_p_among_lists(numbers, places))
            if found.end - found.start < len(tokens):
                edges = positions.searchsorted([found.start, found.end]) / EDGE_STEP
                span = places[slice(*EDGE_STEP * edges.round().astype(int))]
                # The span's factor covers one choice for each n-gram already.
                choices = math.comb(len(places) // EDGE_STEP + 2, 2) / len(places)
                span_log_p = self._log_p_among_lists(numbers, span)
                log_p = min(log_p, for_span.best_of(choices).corrected(span_log_p))
        layers = tuple(layer._replace(log_p=log_p) for layer in found.layers)
        return replace(found, log_p=log_p, layers=layers)

    def _log_p_among_lists(self, numbers: Sequence[int], places: Ints) -> float:
        """The exact log probability that a random key from the same pool scores as high.

        One FFT scores every number of the pool on these n-grams, so the numbers of whoever wrote
        the text are part of the null.
        """
        size, pool = self.sampling_table_size, self._pool(numbers)
        table = np.fft.rfft(_bits(self.sampling_table_seed, size))
        sums = np.fft.irfft(table * np.fft.rfft(np.bincount(places, minlength=size)).conj())
        sums = sums.round().astype(np.int64)
        rivals = sums[_shifts(pool.start + np.arange(len(pool)), size)]
        shifts = np.array(list(dict.fromkeys(self._effects(numbers))))
        weights, (values, probabilities) = (
            _weights(len(shifts)),
            _distribution(rivals - rivals.min()).bins,
        )
        alike = zip(*np.unique(weights, return_counts=True), strict=True)
        draws = [(values * weight, probabilities, int(count)) for weight, count in alike]
        own = _without_outliers(sums[shifts], len(places))
        return log_lattice_tail(draws, int(weights @ (own - rivals.min())))

    def overlaps(self, keys: Sequence[bytes], other: Scheme, other_keys: Sequence[bytes]) -> bool:
        return (
            isinstance(other, TransformersSynthId)
            and other.ngram_len == self.ngram_len
            and other.sampling_table_seed == self.sampling_table_seed
            and self._are_related(self.numbers(keys), self.numbers(other_keys))
        )

    def _pool(self, numbers: Sequence[int]) -> range:
        return super()._pool(numbers)[: self.sampling_table_size]

    def _effects(self, numbers: Iterable[int]) -> list[int]:
        return list(_shifts(np.fromiter(numbers, np.int64), self.sampling_table_size).tolist())

    def original_scores(self, keys: Sequence[bytes], tokens: Sequence[int]) -> dict[str, Any]:
        """[n-grams, layers], as `compute_g_values` gives them."""
        size, places = self.sampling_table_size, self._places(np.array(tokens, np.int64))
        cells = places[:, None] + self._effects(self.numbers(keys))
        return {"g_values": _bits(self.sampling_table_seed, size)[cells % size].astype(np.int64)}
