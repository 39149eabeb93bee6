"""Traitor tracing: who is in a copy that several recipients pieced together from theirs.

Each recipient's copy holds a keyed random codeword, with one bit at each site (Tardos, 2003). The
bits of a recipient who took no part are independent of the leak, however it was mixed or damaged.
So, given what was read, that recipient's score is a sum of independent terms with known
distributions, and Chernoff's inequality bounds its tail. The mixing decides only the power.
"""

import numpy as np

from countermark.kernels.arrays import Flags, Floats

# Chernoff's bound holds at every tilt, so the best of these is taken. They are in units of one over
# the score's standard deviation, where the best tilt is near the z-score.
_TILTS = np.geomspace(0.25, 256, 96)


def log_innocent_tails(readings: Floats, codewords: Flags, biases: Floats | float = 0.5) -> Floats:
    """[candidates]: the log of a bound on the chance that an innocent codeword scores as high.

    A site's reading is positive for a 1 and negative for a 0. Its size is its weight, and 0 leaves
    it out. `codewords` is [candidates, sites], and `biases` is each site's probability of a 1. The
    score is the symmetric one of Škorić et al. (2008). Correct the result for all the candidates.

    No two sites may share a bit of the codeword, and the readings must not depend on a candidate.
    """
    ones = np.broadcast_to(biases, readings.shape)
    weights = readings / np.sqrt(ones * (1 - ones))
    if not (deviation := np.linalg.norm(readings)):
        return np.zeros(len(codewords))
    weights = weights / deviation
    scores = np.einsum("cs,s->c", codewords, weights)
    # The log of the score's moment-generating function, at each tilt.
    cumulants = np.logaddexp(np.log1p(-ones), np.log(ones) + np.outer(_TILTS, weights)).sum(axis=1)
    # The bound is the lower envelope of a line for each tilt. These are the scores where they meet.
    crossings = np.maximum.accumulate(np.diff(cumulants) / np.diff(_TILTS))
    best = crossings.searchsorted(scores)
    return np.asarray(np.minimum(cumulants[best] - _TILTS[best] * scores, 0.0))
