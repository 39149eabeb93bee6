"""The PRF of the `words` scheme: each unit's contexts and tickets, and their scores.

A unit's two tickets become standard normals z₁ and z₂. For any share a, √a·z₁ + √(1 - a)·z₂ is
standard normal too (a Gaussian copula), and its CDF is the uniform value u of Gumbel-max. So each
key alone keeps its share of the evidence, and the writer may choose a for each step. With a
payload, the two tickets are joined as `gumbel` joins them, which its decoder needs.
"""

import math

import numpy as np

from countermark.kernels.arrays import Flags, Floats, Ints, Tickets, Words
from countermark.kernels.jit import inlined, kernel
from countermark.kernels.prf import (
    TICKETS,
    first_draws,
    hash_contexts,
    previous_uses,
    scramble,
    ticket,
    ticket_names,
)
from countermark.schemes.interfaces import KeyMaterial
from countermark.schemes.tokens.gumbel import Gumbel
from countermark.schemes.tokens.keyed import KeyedScheme, ScoredTokens
from countermark.stats.nulls import log_two_weight_tails, normal_quantile
from countermark.text.frozen.units import LONG, PREFIX, PUNCTUATION, UnitSegmenter, units_of

INNER_WORDS = 4
# An outer context that comes again within this many units is numbered, and so gets a new seed.
# Counting no further back keeps the numbers right in text that is pasted after other text.
NUMBERING_REACH = 128
# The outer key's share in the detector's scores. It lies between those that the writer uses.
OUTER_SHARE = 0.7
# Short words and punctuation are often forced, so their scores count this much beside the others.
SHORT_WEIGHT = 0.625


@kernel
def unit_contexts(units: Ints) -> Ints:
    """[units + 1, 2]: the outer and the inner context of each unit, and of the one to come next.

    The outer is the last word, or the last two if that is short. The inner is the last four. Both
    also say whether punctuation stands between those words and the unit.
    """
    contexts = np.empty((len(units) + 1, 2), np.int64)
    words, after_punctuation = np.zeros(INNER_WORDS, np.uint64), np.uint64(0)
    for at in range(len(units) + 1):
        digest = after_punctuation
        for back in range(INNER_WORDS):
            digest = scramble(digest + words[back])
            if back == (0 if words[0] & np.uint64(LONG) else 1):
                contexts[at, 0] = digest
        contexts[at, 1] = digest
        if at < len(units):
            after_punctuation = np.uint64(units[at] & PUNCTUATION)
            if not after_punctuation:
                for back in range(INNER_WORDS - 1, 0, -1):
                    words[back] = words[back - 1]
                words[0] = units[at]
    previous, numbers = previous_uses(contexts[:, 0]), np.zeros(len(contexts), np.int64)
    for at in range(len(contexts)):
        if previous[at] >= 0 and at - previous[at] <= NUMBERING_REACH:
            numbers[at] = numbers[previous[at]] + 1
    contexts[:, 0] += numbers
    return contexts


@kernel
def _unrepeated_units(units: Ints, bounds: Ints) -> tuple[Ints, Ints, Ints]:
    """Where a batch has a unit whose inner context is new, and both contexts. No text's first."""
    positions, count = np.empty(len(units), np.int64), 0
    outer, inner = np.empty((len(units), 1), np.int64), np.empty((len(units), 1), np.int64)
    for text in range(len(bounds) - 1):
        contexts = unit_contexts(units[bounds[text] : bounds[text + 1]])
        previous = previous_uses(contexts[:, 1])
        for at in range(1, len(contexts) - 1):
            if previous[at] < 0:
                positions[count] = bounds[text] + at
                outer[count, 0], inner[count, 0] = contexts[at, 0], contexts[at, 1]
                count += 1
    return positions[:count], outer[:count], inner[:count]


@inlined
def joint_normal(outer: np.uint32, inner: np.uint32, share: float) -> float:
    """The standard normal that two tickets make together, with this share for the outer one."""
    first = normal_quantile((outer + 0.5) / TICKETS)
    second = normal_quantile((inner + 0.5) / TICKETS)
    return math.sqrt(share) * first + math.sqrt(1 - share) * second


@kernel
def _copula_scores(tickets: Tickets) -> Floats:
    scores = np.empty(len(tickets))
    for row in range(len(tickets)):
        z = joint_normal(tickets[row, 0], tickets[row, 1], OUTER_SHARE)
        scores[row] = -math.log(0.5 * math.erfc(z * math.sqrt(0.5)))
    return scores


class _CopulaGumbel(Gumbel):
    """`gumbel`'s scores, -log(1 - u), with u from the copula."""

    def scores(self, tickets: Tickets) -> Floats:
        return _copula_scores(tickets) if tickets.shape[1] == 2 else super().scores(tickets)


@kernel
def _table_evidence(seeds: Words, prefixes: Ints, long: Flags, rows: Ints, tables: int) -> Floats:
    """[texts, tables]: roughly -log p, from a coarse and much faster form of the scores."""
    layers = seeds.shape[1]
    normals = np.array([normal_quantile((level + 0.5) / 256) for level in range(256)], np.float32)
    shares = np.sqrt(np.array([OUTER_SHARE, 1 - OUTER_SHARE] if layers == 2 else [1.0, 0.0]))
    outer, inner = np.float32(shares[0]), np.float32(shares[1])
    evidence = np.zeros((len(rows) - 1, tables))
    for text in range(len(evidence)):
        count = max(rows[text + 1] - rows[text], 1)
        for table in range(tables):
            total = running = best = np.float32(0)
            for row in range(rows[text], rows[text + 1]):
                first = ticket(seeds[row, 0], prefixes[row], table) >> 24
                second = ticket(seeds[row, layers - 1], prefixes[row], table) >> 24
                z = max(outer * normals[first] + inner * normals[second], np.float32(-1.2))
                # -log(1 - Φ(z)), less its null mean of 1.
                excess = (np.float32(0.34) * z + np.float32(0.8)) * z - np.float32(0.3)
                excess *= np.float32(1 if long[row] else SHORT_WEIGHT)
                total += excess
                running = max(running + np.float32(0.4) * excess - np.float32(0.09), np.float32(0))
                best = max(best, running)
            evidence[text, table] = max(total * abs(total) / (2 * count), best - math.log(count))
    return evidence


class KeyedWords(KeyedScheme):
    """The `words` PRF under one key. Its "tokens" are the units of `text/frozen/units.py`."""

    def __init__(self, key: KeyMaterial, payload_bits: int, tables: int) -> None:
        race = Gumbel if payload_bits else _CopulaGumbel
        # A span is widened by this many units, which were the context of its first.
        super().__init__(race(context=2), key, payload_bits)
        self.tables, self.segmenter, self._tokenizer = tables, UnitSegmenter(), key.tokenizer

    def of_ids(self, tokens: Ints, bounds: Ints) -> tuple[Ints, Ints]:
        assert self._tokenizer
        return units_of(*self._tokenizer.spelling.spelled(tokens, bounds))[:2]

    def layer_seeds(self, keys: Words, outer: Ints, inner: Ints) -> Words:
        """Seeds [units, layers], from the two contexts [units, 1]."""
        pairs = zip(keys, (outer, inner), strict=False)
        return np.concatenate([hash_contexts(key[None], own) for key, own in pairs], axis=1)

    def ticket_names(self, tokens: Ints, positions: Ints) -> Words:
        outer, inner = unit_contexts(tokens)[positions].T[:, :, None].copy()
        seeds = self.layer_seeds(self.plain_keys, outer, inner)
        return ticket_names(seeds, tokens[positions] & PREFIX)

    def scored(self, tokens: Ints, bounds: Ints | None = None) -> ScoredTokens:
        bounds = np.array([0, len(tokens)]) if bounds is None else bounds
        positions, outer, inner = _unrepeated_units(tokens, bounds)
        units = tokens[positions]
        prefixes = units & PREFIX
        # A distant outer context has its seed again, so the same word there is no new evidence.
        kept = first_draws(
            ticket_names(outer.view(np.uint64), prefixes), positions.searchsorted(bounds)
        )
        if self.is_calibrated:
            plain = self.layer_seeds(self.plain_keys, outer[kept], inner[kept])
            kept = kept[self.is_unknown(ticket_names(plain, prefixes[kept]))]
        if len(kept) < len(positions):
            positions, units, prefixes = positions[kept], units[kept], prefixes[kept]
            outer, inner = outer[kept], inner[kept]
        seeds = self.layer_seeds(self.keys, outer, inner)
        return ScoredTokens(positions, prefixes, seeds, self.slots(outer), units & LONG != 0)

    def table_evidence(self, scored: ScoredTokens, rows: Ints) -> Floats:
        return _table_evidence(scored.seeds, scored.tokens, scored.rare, rows, self.tables)

    def log_tails(self, scored: ScoredTokens, scores: Floats, rows: Ints) -> Floats:
        return log_two_weight_tails(scores, scored.rare, rows, SHORT_WEIGHT)
