"""Estimates with 95% confidence intervals."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist, fmean, stdev

Z = NormalDist().inv_cdf(0.975)


@dataclass(frozen=True)
class Estimate:
    """A value with its 95% interval, from `count` observations. `high` is None if unbounded."""

    value: float
    low: float
    high: float | None
    count: int


def rate(outcomes: Sequence[bool]) -> Estimate | None:
    """The share of true outcomes, with Wilson's (1927) interval."""
    if not (count := len(outcomes)):
        return None
    share = sum(outcomes) / count
    centre = (share + Z**2 / (2 * count)) / (1 + Z**2 / count)
    reach = Z * math.sqrt(share * (1 - share) / count + Z**2 / (4 * count**2)) / (1 + Z**2 / count)
    return Estimate(
        share, max(0.0, min(share, centre - reach)), min(1.0, max(share, centre + reach)), count
    )


def mean(values: Sequence[float]) -> Estimate | None:
    """The mean with its normal interval, cut at 0 if no value is below. None for under two."""
    if len(values) < 2:
        return None
    centre, reach = fmean(values), Z * stdev(values) / math.sqrt(len(values))
    low = max(centre - reach, 0.0) if min(values) >= 0 else centre - reach
    return Estimate(centre, low, centre + reach, len(values))


def median(values: Sequence[float]) -> Estimate | None:
    """The upper median, with an interval from order statistics. None if it is infinite."""
    ordered, count = sorted(values), len(values)
    if not count or math.isinf(ordered[count // 2]):
        return None
    below = max(0, math.floor((count - Z * math.sqrt(count)) / 2) - 1)
    high = ordered[count - 1 - below]
    return Estimate(ordered[count // 2], ordered[below], None if math.isinf(high) else high, count)
