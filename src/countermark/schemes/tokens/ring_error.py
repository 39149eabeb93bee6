"""A bound on the chance that the message read from a ring is not the one that was written.

A wrong message differs from the truth on arcs of slots, and there its tickets owe nothing to the
text. So its likelihood ratio on those arcs has mean 1, whatever the model or the edits. Weighing
all sets of arcs by a prior that sums to 1, the weakest set that it could have bounds the error.
"""

import math
import re

import numpy as np

from countermark.kernels.arrays import Floats, Logits, Words
from countermark.kernels.symbols import differing_slots
from countermark.schemes.tokens.ring import Ring

# A list is trusted to be complete unless some message off it has this much more evidence.
UNLISTED_LEAD = 3.0


def _arc_weights(ring: Ring, evidence: Floats) -> Floats:
    """[start, length]: the arc's log ratio plus its log prior, or inf if no error makes it."""
    slots, covered = len(evidence), ring.width // ring.stride
    lengths = np.arange(covered, slots)
    burst = lengths - covered + 1
    log_patterns = np.minimum(burst, 2) * math.log(2**ring.stride - 1)
    log_patterns += np.maximum(burst - 2, 0) * ring.stride * math.log(2)
    # Single arcs share 0.4, so that all sets of arcs share exp(0.4) - 1, under a half.
    log_prior = np.log(0.4 / (slots * burst * (burst + 1))) - log_patterns
    running = np.concatenate(([0.0], np.tile(evidence, 2).cumsum()))
    starts, weights = np.arange(slots)[:, None], np.full((slots, slots), np.inf)
    weights[:, covered:] = running[starts + lengths] - running[starts] + log_prior
    return weights


def _weakest_listed(ring: Ring, arcs: Floats, message: int, listed: Words) -> float:
    """Only the arcs on which another listed message differs. There are usually no short ones."""
    masks, weakest = differing_slots(listed, np.uint64(message), ring.bits, ring.width), math.inf
    for mask in set(masks[masks != np.uint64(2**ring.bits - 1)].tolist()) - {0}:
        flags = f"{mask:0{ring.bits}b}"[::-1]
        turn = flags.index("0")
        runs = re.finditer("1+", flags[turn:] + flags[:turn])
        weakest = min(
            weakest, sum(arcs[(turn + it.start()) % ring.bits, len(it[0])] for it in runs)
        )
    return weakest


def log_error(ring: Ring, table: Logits, message: int, listed: Words | None) -> float:
    """`message` is the best in `table`, among the `listed` ones if there are any."""
    slots, covered = len(table), ring.width // ring.stride
    evidence = table[range(slots), ring.symbols(message)].astype(np.float64)
    if covered == 1:
        # Nothing ties these digits together, so two joined texts could blend into a third.
        evidence -= np.sort(table, axis=1)[:, -2].clip(min=0)
    arcs = _arc_weights(ring, evidence)
    weakest = float(arcs.min())
    if weakest < 0:
        weakest *= slots // (covered + 1)
    log_listed = 0.0
    if listed is not None:
        # The permutation puts any one wrong message on the list this seldom.
        log_listed = math.log(len(listed)) - math.log(2**ring.bits - 1)
        lead = table[range(slots), ring.symbols(ring.best_message(table))].sum() - evidence.sum()
        if ring.stride == 1 and lead < UNLISTED_LEAD:
            weakest = _weakest_listed(ring, arcs, message, listed)
    whole_ring = evidence.sum() - (ring.bits + 1) * math.log(2)
    return float(min(0.0, log_listed - min(weakest, whole_ring)))
