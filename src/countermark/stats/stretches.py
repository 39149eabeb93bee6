"""Find the stretches of a long text in which evidence gathers, in one pass.

The likelihood ratios have null mean 1, so their running product from any start is a martingale,
and so is the mean of those products over all n starts. By Ville's inequality that mean ever
reaches x with probability at most 1 / x. A stretch's evidence is the log of the sum over the starts
near its own, so its p-value is n * exp(-evidence).
"""

import math

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
# Start, end and evidence.
Run = tuple[int, int, float]

# A stretch is closed once the evidence has fallen this far from its peak: some fifty human tokens.
DROP = 10.0
# Starts further than this from the best one add next to nothing.
NEAR = 64


def _levels(log_ratios: Floats) -> Floats:
    levels = np.zeros(len(log_ratios) + 1)
    log_ratios.cumsum(out=levels[1:])
    return levels


def _run(levels: Floats, start: int, end: int) -> Run:
    starts = levels[max(0, start - NEAR) : min(start + NEAR, end - 1) + 1]
    # A better start would belong to the passage before this one.
    starts = starts[starts >= levels[start]]
    pooled = math.log(np.exp(levels[start] - starts).sum()) if end > start else 0.0
    return start, end, float(levels[end] - levels[start]) + pooled


def strongest_run(log_ratios: Floats) -> Run:
    levels = _levels(log_ratios)
    end = int((levels - np.minimum.accumulate(levels)).argmax())
    return _run(levels, int(levels[: end + 1].argmin()), end)


def strong_runs(log_ratios: Floats, least: float) -> list[Run]:
    """Disjoint stretches with evidence over `least`, in order."""
    levels = _levels(log_ratios)
    listed, runs = levels.tolist(), []
    start = peak = 0
    for index, level in enumerate([*listed, -math.inf]):
        if level > listed[peak]:
            peak = index
        elif level <= listed[start] or level < listed[peak] - DROP:
            if peak > start and listed[peak] - listed[start] > least - math.log(2 * NEAR + 1):
                runs.append(_run(levels, start, peak))
            start = peak = index
    return [run for run in runs if run[2] > least]
