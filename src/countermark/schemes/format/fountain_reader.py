"""Finds fountain-coded messages in a text, and bounds the chance that each is an accident.

The search may be any heuristic, because the bound pays for every message and every stretch that
it could have returned. docs/character-layer.md gives the argument.
"""

import math
import sys
from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from countermark.kernels import parity
from countermark.kernels.arrays import Words
from countermark.kernels.sites import Sites, first_of_each, maybe_marked
from countermark.schemes.base import Finding
from countermark.schemes.format.fountain import (
    SEAL_BITS,
    Seal,
    Sheet,
    joined,
    seal_start,
    sheets,
    site_key,
)
from countermark.schemes.payload import MAX_PAYLOAD_ERROR, Payload
from countermark.text.codepoints import text_of

# This many bits in a row without a twin are taken for unmarked, and left out.
_PLAIN_BITS = 32
# No stretch reaches across this many sites that were left out.
_LONGEST_BREAK = 16
# Distinct sites searched at once: about 1,600 characters. Blocks overlap by half.
_BLOCK = 384
# Counting repeats. Without a limit, a repetitive text would take quadratic time.
_WIDEST_BLOCK = 4 * _BLOCK
# Attempts are shared out among the blocks, within these limits for each.
_ATTEMPTS, _FEWEST_ATTEMPTS, _MOST_ATTEMPTS = 4096, 16, 1024
# Beyond this many distinct sites, more evidence would change no verdict.
_MOST_WITNESSES = 4096
_GAINS = np.stack([parity.gains(spoiled) for spoiled in (1 / 256, 1 / 16, 1 / 4)])


def read(key: bytes, text: str, *, letters: bool) -> list[Finding]:
    parts = list(sheets(key, [text], letters=letters))
    whole = _read_whole(key, text, parts)
    if whole:
        return [whole]
    sites = joined([sheet.sites for sheet in parts])
    return sorted(_search(site_key(key), sites), key=lambda finding: finding.start)


def _read_whole(key: bytes, text: str, parts: list[Sheet]) -> Finding | None:
    """The finding for a text that is just as `embed` left it."""
    active = joined([sheet.active for sheet in parts])
    body = active[: seal_start(active)]
    message = parity.solve(site_key(key), body[first_of_each(body, _BLOCK)], 1)
    if not len(message):
        return None
    Seal(key, message).close(parts)
    if not all(text.startswith(text_of(part.piece.codes), part.piece.offset) for part in parts):
        return None
    return _finding(0, len(text), message, _evidence(body, message) + SEAL_BITS, intact=True)


def _search(key: Words, sites: Sites) -> Iterator[Finding]:
    kept = np.flatnonzero(maybe_marked(sites, _PLAIN_BITS))
    sites = sites.take(kept)
    breaks = np.flatnonzero(np.diff(kept) > _LONGEST_BREAK) + 1
    unexplained = list(pairwise([0, *breaks.tolist(), len(sites)]))
    blocks = len(unexplained) + 2 * len(sites) // _BLOCK
    attempts = min(max(_ATTEMPTS // blocks, _FEWEST_ATTEMPTS), _MOST_ATTEMPTS)
    while unexplained:
        low, high = unexplained.pop()
        for start, end, message in _guesses(key, sites[low:high], attempts):
            start, end = low + start, low + end
            # Each edge is the text's own with weight 1/2, and else any site with equal weight.
            inner_edges = (start > 0) + (end < len(sites))
            choice_bits = 2 + inner_edges * math.log2(len(sites))
            bits = _evidence(sites[start:end], message) - choice_bits
            first, last = sites[start], sites[end - 1]
            span = int(first["start"]), int(last["start"] + last["length"])
            if finding := _finding(*span, message, bits, intact=False):
                yield finding
                # What lies further back has been searched already.
                unexplained += [(max(low, start - 2 * _BLOCK), start), (end, high)]
                break


def _guesses(key: Words, sites: Sites, attempts: int) -> Iterator[tuple[int, int, Words]]:
    """A likely message for each block that has one, with the run of sites that it explains."""
    at = 0
    while True:
        firsts = at + first_of_each(sites[at : at + _WIDEST_BLOCK], _BLOCK)
        block = sites.take(firsts)
        message = parity.solve(key, block, attempts)
        if len(message):
            start, end, _ = parity.best_run(sites[at : firsts[-1] + 1], message)
            start, end = at + start, at + end
            start -= parity.reach(sites, message, start - 1, -1)
            yield start, end + parity.reach(sites, message, end, 1), message
        if len(block) == _BLOCK:
            at = int(firsts[_BLOCK // 2])
        elif at + _WIDEST_BLOCK < len(sites):
            at += _WIDEST_BLOCK // 2
        else:
            return


def _evidence(sites: Sites, message: Words) -> float:
    """Log2 of a likelihood ratio whose mean is at most 1, unless the sites hold this message."""
    witnesses = sites.take(first_of_each(sites, _MOST_WITNESSES))
    agrees = parity.expected_values(witnesses, message) == witnesses["value"]
    ratios = _GAINS[:, witnesses["width"], agrees.astype(np.intp)].sum(axis=1)
    return float(np.logaddexp2.reduce(ratios)) - math.log2(len(ratios))


def _finding(start: int, end: int, message: Words, bits: float, *, intact: bool) -> Finding | None:
    """Pay for the choice of payload, of its length, and of the whole text or a stretch of it."""
    length = parity.payload_bits(message[0])
    log_p = (length + parity.LENGTH_BITS + 1 - bits) * math.log(2)
    if log_p >= 0:
        return None
    error = max(math.exp(log_p), sys.float_info.min)
    if length and error <= MAX_PAYLOAD_ERROR:
        return Finding(start, end, log_p, Payload(int(message[1]), length), error, intact)
    return Finding(start, end, log_p, intact=intact)
