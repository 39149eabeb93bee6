"""Control of false discoveries over a corpus."""

import math

import numpy as np
from numpy.typing import ArrayLike


def discovery_threshold(log10_ps: ArrayLike, tests: int, rate: float) -> float:
    """Tests at or under this log10 p are discoveries, of which a share `rate` is false on average.

    This is Benjamini and Yekutieli's rule, which holds under any dependence; documents share keys
    and phrases. `log10_ps` may leave out tests, which then count as p = 1.
    """
    ordered = np.sort(np.asarray(log10_ps, np.float64))
    if not len(ordered):
        return -math.inf
    harmonic_bound = 1 + math.log(tests)
    limits = np.log10(np.arange(1, len(ordered) + 1) * rate / (tests * harmonic_bound))
    passing = ordered[ordered <= limits]
    return float(passing[-1]) if len(passing) else -math.inf
