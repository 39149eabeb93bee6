"""Figures as the tables print them. An estimate is a dict, as in `eval`'s report, or None."""

import math
from dataclasses import asdict

from countermark.evaluation.intervals import rate

# The p-value below which a text counts as found.
THRESHOLD = 3.17e-5


def percent(value, digits=1):
    return f"{value:.{0 if value in (0, 1) else digits}%}"


def share(outcomes, digits=1):
    outcomes = list(outcomes)
    return percent(sum(outcomes) / len(outcomes), digits) if outcomes else ""


def count_of(outcomes):
    outcomes = list(outcomes)
    return f"{sum(outcomes):,} of {len(outcomes):,}"


def estimated(outcomes):
    """The share that is true, with its 95% interval."""
    estimate = rate(list(outcomes))
    return estimate and asdict(estimate)


def rate_of(estimate, digits=1):
    return percent(estimate["value"], digits) if estimate else ""


def rate_and_interval(estimate):
    if not estimate:
        return ""
    return f"{estimate['value']:.0%} ({100 * estimate['low']:.0f} to {100 * estimate['high']:.0f})"


def mean_of(estimate, digits=2):
    return f"{estimate['value']:.{digits}f}" if estimate else ""


def below(log10_ps, levels):
    """How many of the p-values lie below each level."""
    log10_ps = list(log10_ps)
    return [sum(value < math.log10(level) for value in log10_ps) for level in levels]


def significant(value, digits):
    """A large number, rounded to so many significant digits."""
    return f"{float(f'{value:.{digits}g}'):,.0f}"
