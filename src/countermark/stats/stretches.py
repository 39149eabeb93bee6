"""Find the stretches of a long text in which evidence gathers, in one pass.

The likelihood ratios have null mean 1, so by Ville's inequality their running log from one start
ever reaches x with probability at most exp(-x). Any start may be tried, which makes a stretch's
p-value len(log_ratios) * exp(-sum).
"""

import numpy as np
from numpy.typing import NDArray

# Start, end and sum.
Run = tuple[int, int, float]

# A stretch is closed once the evidence has fallen this far from its peak: some forty human tokens.
DROP = 10.0


def _running(log_ratios: NDArray[np.float64]) -> NDArray[np.float64]:
    running = np.zeros(len(log_ratios) + 1)
    log_ratios.cumsum(out=running[1:])
    return running


def strongest_run(log_ratios: NDArray[np.float64]) -> Run:
    running = _running(log_ratios)
    end = int((running - np.minimum.accumulate(running)).argmax())
    start = int(running[: end + 1].argmin())
    return start, end, float(running[end] - running[start])


def strong_runs(log_ratios: NDArray[np.float64], least: float) -> list[Run]:
    """Disjoint stretches that sum to `least` or more, in order."""
    runs = []
    levels = _running(log_ratios).tolist()
    start = peak = 0
    for index, level in enumerate([*levels, -np.inf]):
        if level > levels[peak]:
            peak = index
        elif level <= levels[start] or level < levels[peak] - DROP:
            if levels[peak] - levels[start] >= least:
                runs.append((start, peak, levels[peak] - levels[start]))
            start = peak = index
    return runs
