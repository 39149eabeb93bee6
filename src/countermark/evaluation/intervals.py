"""Estimates with 95% confidence intervals."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist

Z = NormalDist().inv_cdf(0.975)


@dataclass(frozen=True)
class Estimate:
    value: float
    low: float
    high: float
    count: int


def rate(outcomes: Sequence[bool]) -> Estimate | None:
    """Wilson's interval, which stays sensible at 0% and 100%."""
    if not (count := len(outcomes)):
        return None
    share = sum(outcomes) / count
    centre = (share + Z**2 / (2 * count)) / (1 + Z**2 / count)
    reach = Z * math.sqrt(share * (1 - share) / count + Z**2 / (4 * count**2)) / (1 + Z**2 / count)
    return Estimate(share, max(0.0, min(share, centre - reach)), min(1.0, max(share, centre + reach)), count)
