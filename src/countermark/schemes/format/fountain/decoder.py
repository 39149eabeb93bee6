"""Finds fountain-coded messages in a row of sites, and bounds the chance that each is an accident.

The search may be any heuristic, because the bound pays for every message and every span that
it could have returned. docs/statistics.md gives the argument.
"""

import math
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from countermark.kernels.arrays import Ints, Words
from countermark.schemes.format.fountain import equations
from countermark.schemes.format.fountain.equations import Sites, first_of_each
from countermark.schemes.format.fountain.solver import nearest_short_messages, solve
from countermark.schemes.interfaces import Finding
from countermark.schemes.payload import MAX_PAYLOAD_ERROR, Payload
from countermark.stats.corrections import Bonferroni, best_of

# Distinct sites searched at once: about 1,600 characters of homoglyphs. Blocks overlap by half.
BLOCK = 384
# Counting repeats. Without a limit, a repetitive text would take quadratic time.
_WIDEST_BLOCK = 4 * BLOCK
# Attempts are shared out among the blocks, within these limits for each.
_ATTEMPTS, _FEWEST_ATTEMPTS, _MOST_ATTEMPTS = 4096, 16, 1024
# Beyond this many distinct sites, more evidence would change no verdict.
_MOST_SCORED_SITES = 4096
# No span reaches across this many sites that were left out.
_LONGEST_BREAK = 16
_NO_SEARCH = Bonferroni()


def breaks_between(kept: Ints) -> list[int]:
    """For `Decoder.search`, where only the sites with these indices are searched."""
    breaks: list[int] = (np.flatnonzero(np.diff(kept) > _LONGEST_BREAK) + 1).tolist()
    return breaks


class DecodedSpan(NamedTuple):
    """Sites `start` to `end` hold `message`. `bits` is the evidence, less the cost of the edges."""

    start: int
    end: int
    message: Words
    bits: float
    edges: Bonferroni = _NO_SEARCH

    @property
    def log_p(self) -> float:
        """Pays for the choice of payload, of its length, and of the whole text or a span."""
        length = equations.payload_bits(self.message[0])
        messages = 2 ** (length + equations.LENGTH_BITS)
        return self.edges.best_of(messages).share(1 / 2).corrected(-self.bits * math.log(2))

    def span(self, sites: Sites) -> tuple[int, int]:
        first, last = sites[self.start], sites[self.end - 1]
        return int(first["start"]), int(last["start"] + last["length"])

    def finding(self, start: int, end: int, *, intact: bool | None = None) -> Finding:
        """`start` and `end` are where the sites lie in the text."""
        length = equations.payload_bits(self.message[0])
        error = max(math.exp(self.log_p), sys.float_info.min)
        if length and error <= MAX_PAYLOAD_ERROR:
            payload = Payload(int(self.message[1]), length)
            return Finding(start, end, self.log_p, payload, error, intact)
        return Finding(start, end, self.log_p, intact=intact)


@dataclass(frozen=True)
class Decoder:
    key: Words
    # The shares of corrupted sites that the likelihood ratio averages over.
    corruption_rates: tuple[float, ...] = (1 / 256, 1 / 16, 1 / 4)
    # Also try every payload of up to 16 bits, which needs no unspoiled run. A few ms a block.
    exhaustive: bool = False
    _last: dict[object, list[Words]] = field(default_factory=dict, init=False)

    def evidence(self, sites: Sites, message: Words) -> float:
        """Log2 of a likelihood ratio whose mean is at most 1 unless the sites hold this message."""
        distinct = sites.take(first_of_each(sites, _MOST_SCORED_SITES))
        agrees = equations.expected_values(distinct, message) == distinct["value"]
        gains = np.stack([equations.gains(corrupted) for corrupted in self.corruption_rates])
        ratios = gains[:, distinct["width"], agrees.astype(np.intp)].sum(axis=1)
        return float(np.logaddexp2.reduce(ratios)) - math.log2(len(ratios))

    def prefer_whole(self, spans: list[DecodedSpan], sites: Sites) -> list[DecodedSpan]:
        """One decoded for all the sites, unless the spans say more or name another message."""
        whole = self.whole(sites) if len(sites) <= _MOST_SCORED_SITES else None
        if whole and all(
            whole.log_p <= it.log_p and np.array_equal(whole.message, it.message) for it in spans
        ):
            return [whole]
        return spans

    def whole(self, sites: Sites) -> DecodedSpan | None:
        """The message that best explains all the sites, with no edges to pay for."""
        messages = self._messages(sites.take(first_of_each(sites, BLOCK)), _MOST_ATTEMPTS)
        found = (DecodedSpan(0, len(sites), it, self.evidence(sites, it)) for it in messages)
        return min((it for it in found if it.log_p < 0), key=lambda it: it.log_p, default=None)

    def search(self, sites: Sites, breaks: Sequence[int] = ()) -> list[DecodedSpan]:
        """Every span with a message of its own, in order. None reaches across a break."""
        unexplained = list(pairwise([0, *breaks, len(sites)]))
        blocks = len(unexplained) + 2 * len(sites) // BLOCK
        attempts = min(max(_ATTEMPTS // blocks, _FEWEST_ATTEMPTS), _MOST_ATTEMPTS)
        found = []
        while unexplained:
            low, high = unexplained.pop()
            for start, end, message in self._candidates(sites[low:high], attempts):
                start, end = low + start, low + end
                # Each edge is the text's own with weight 1/2, and else any site with equal weight.
                inner_edges = (start > 0) + (end < len(sites))
                edges = best_of(4 * len(sites) ** inner_edges)
                bits = self.evidence(sites[start:end], message)
                if (decoded := DecodedSpan(start, end, message, bits, edges)).log_p < 0:
                    found.append(decoded)
                    # What lies further back has been searched already.
                    unexplained += [(max(low, start - 2 * BLOCK), start), (end, high)]
                    break
        return sorted(found, key=lambda decoded: decoded.start)

    def _messages(self, block: Sites, attempts: int) -> list[Words]:
        """A short text is one block, which `search` and `whole` both ask about."""
        asked = block["seed"].tobytes(), block["value"].tobytes(), attempts
        if asked not in self._last:
            messages = [solve(self.key, block, attempts)]
            if self.exhaustive and len(block):
                messages += list(nearest_short_messages(self.key, block))
            self._last.clear()
            self._last[asked] = [message for message in messages if len(message)]
        return self._last[asked]

    def _candidates(self, sites: Sites, attempts: int) -> Iterator[tuple[int, int, Words]]:
        """The likely messages of each block, with the run of sites that each explains."""
        at = 0
        while True:
            firsts = at + first_of_each(sites[at : at + _WIDEST_BLOCK], BLOCK)
            for message in self._messages(sites.take(firsts), attempts):
                start, end, _ = equations.best_span(sites[at : firsts[-1] + 1], message)
                start, end = at + start, at + end
                start -= equations.span_extent(sites, message, start - 1, -1)
                yield start, end + equations.span_extent(sites, message, end, 1), message
            if len(firsts) == BLOCK:
                at = int(firsts[BLOCK // 2])
            elif at + _WIDEST_BLOCK < len(sites):
                at += _WIDEST_BLOCK // 2
            else:
                return
