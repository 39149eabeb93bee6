"""KTH's test: align a text with the key sequence, through insertions, deletions and substitutions.

An alignment that meets no place of the key twice multiplies independent likelihood ratios, each
with a null mean of 1, whatever the text repeats. So their mean over all alignments, under a prior
that ignores the key, is an e-value, and its inverse is a p-value. The prior corrects for the shift,
the edits, the start and the end. This replaces the paper's permutation test.
"""

from dataclasses import dataclass

import numpy as np

from countermark.kernels.arrays import Floats, Ints, Words
from countermark.kernels.jit import inlined, kernel
from countermark.kernels.prf import TICKETS, ticket
from countermark.stats.nulls import EXPONENTIAL

# The probability of an insertion, and of a deletion, at a token. The prior is even among these.
EDIT_RATES = np.array([0.002, 0.03, 0.1])
# A token is modelled as having had probability 1 / sharpness, where 1 means that it was forced.
SHARPNESS = np.array([1.0, 2.5, 8.0, 30.0, 200.0, 2000.0])


def ratio_tables(shares: Floats) -> Floats:
    """Likelihood ratios [kinds, binned score], from each kind of token's shares of `SHARPNESS`."""
    probabilities = np.array([EXPONENTIAL.bin_probabilities(sharpness) for sharpness in SHARPNESS])
    return np.asarray(shares / shares.sum(axis=1, keepdims=True) @ probabilities / probabilities[0])


def _edge_prior(count: int) -> Floats:
    """Half on the first of `count` places, and the rest spread over all."""
    prior = np.full(count, 0.5 / count)
    prior[0] += 0.5
    return prior


@dataclass(frozen=True, repr=False)
class Aligner:
    """Aligns texts with one key sequence: `seeds` [places, 1 or 2], scored by `ratio_tables`."""

    seeds: Words
    tables: Floats

    def _masses(self, seeds: Words, tokens: Ints, kinds: Ints, *, laps: bool) -> Floats:
        per_unit, starts = EXPONENTIAL.BINS_PER_UNIT, _edge_prior(len(tokens))
        masses = log_masses(seeds, tokens, kinds, self.tables, per_unit, EDIT_RATES, starts, laps)
        return np.asarray(np.logaddexp.reduce(masses, axis=1) - np.log(len(EDIT_RATES)))

    def log_p(self, tokens: Ints, kinds: Ints) -> float:
        """The text's log p. `kinds` chooses each token's table, and must not depend on the key."""
        masses = self._masses(self.seeds, tokens, kinds, laps=False)
        return min(0.0, -float(np.logaddexp.reduce(masses[::-1] + np.log(_edge_prior(len(kinds))))))

    def edges(self, tokens: Ints, kinds: Ints) -> tuple[int, int]:
        """An estimate of where the fit starts and ends. It may follow the key round many times."""
        masses = self._masses(self.seeds, tokens, kinds, laps=True)
        end = len(tokens) - int(np.argmax(masses[::-1] + np.log(_edge_prior(len(tokens)))))
        tokens, kinds = tokens[:end][::-1].copy(), kinds[:end][::-1].copy()
        masses = self._masses(self.seeds[::-1].copy(), tokens, kinds, laps=True)
        return int(np.argmax(masses[::-1] + np.log(_edge_prior(end)))), end


# Alignments are grouped by the part of the key in which they start, so that none can lap it.
PARTS = 8
# After a token, an alignment moves on by at most this many places in the key.
REACH = 3
_RESCALE = 1e100


@inlined
def _shortfall(seeds: Words, place: int, token: int) -> float:
    """Uniform over keys, and near 0 where the place favours the token."""
    drawn = (ticket(seeds[place, 0], token, 0) + 0.5) / TICKETS
    if seeds.shape[1] == 1:
        return float(1 - drawn)
    gap = abs(drawn - seeds[place, 1] / 2.0**64)
    return float(gap * (2 - gap))


@kernel
def _advance(masses: Floats, ratios: Floats, rate: float, matched: Floats) -> float:
    """One token: it was inserted, or it stands at a place, and the next may have been deleted."""
    count = len(masses)
    for place in range(count):
        matched[place + REACH] = masses[place] * ratios[place]
    two, three = (1 - rate) * rate, (1 - rate) * rate * rate
    one = 1 - rate - two - three
    for place in range(count):
        moved = one * matched[place + 2] + two * matched[place + 1] + three * matched[place]
        masses[place] = rate * masses[place] + moved
    totals = np.zeros(4)
    for place in range(0, count - 3, 4):
        totals[0] += masses[place]
        totals[1] += masses[place + 1]
        totals[2] += masses[place + 2]
        totals[3] += masses[place + 3]
    return float(totals.sum())


@kernel
def log_masses(
    seeds: Words,
    tokens: Ints,
    kinds: Ints,
    tables: Floats,
    bins_per_unit: int,
    rates: Floats,
    starts: Floats,
    laps: bool,
) -> Floats:
    """[tokens, rates]: the summed prior times likelihood ratio of the alignments that end there.

    seeds [places, 1 or 2], where `places` is a multiple of `PARTS`. tables [kind of token, binned
    score] holds likelihood ratios. `starts` is the prior on the first token. Without `laps`, no
    alignment meets a place twice.
    """
    places, parts = len(seeds), 1 if laps else PARTS
    stride = places // parts
    masses, log_scales = np.zeros((len(rates), parts, places)), np.zeros(len(rates))
    ratios, matched = np.empty(2 * places), np.zeros(places + REACH)
    result = np.empty((len(tokens), len(rates)))
    for row, token in enumerate(tokens):
        for place in range(places):
            score = -np.log(_shortfall(seeds, place, token) + 1e-30) * bins_per_unit
            ratios[place] = tables[kinds[row], min(int(score), tables.shape[1] - 1)]
        ratios[places:] = ratios[:places]
        for index, rate in enumerate(rates):
            total, fresh = 0.0, starts[row] / places * np.exp(-log_scales[index])
            for part in range(parts):
                own = masses[index, part]
                own[:stride] += fresh
                for back in range(REACH if laps else 0):
                    matched[back] = own[back - REACH] * ratios[back - REACH]
                total += _advance(own, ratios[part * stride :], rate, matched)
            result[row, index] = np.log(total) + log_scales[index]
            if total > _RESCALE or (total < 1 and log_scales[index] > 1):
                factor = _RESCALE if total < 1 else 1 / _RESCALE
                masses[index] *= factor
                log_scales[index] -= np.log(factor)
    return result
