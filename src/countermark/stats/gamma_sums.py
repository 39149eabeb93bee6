"""Tails for a weighted sum of two keys' exponential scores, as natural logs."""

import math

import numpy as np

from countermark.stats.nulls import log_gamma_tail, log_two_weight_tail

# Terms this many nats under the total are dropped.
NEGLIGIBLE = 45.0


def log_pair_tail(count: int, total: float, weight: float) -> float:
    """P((1 - weight) A + weight B >= total), where A and B each sum `count` Exp(1) draws."""
    small, large = min(weight, 1 - weight), max(weight, 1 - weight)
    if small == 0:
        return log_gamma_tail(count, total)
    return log_two_weight_tail(count, count, total / large, small / large)


def log_any_gamma_tail(shape: float, total: float) -> float:
    """P(Gamma(shape) >= total), for a shape that need not be whole."""
    if total <= 0:
        return 0.0
    log_density = shape * math.log(total) - total - math.lgamma(shape)
    terms = int(10 * math.sqrt(shape)) + 100
    if total < shape + 1:
        series = 1 + np.cumprod(total / (shape + np.arange(1, terms))).sum()
        return math.log1p(-math.exp(log_density) * series / shape)
    # Legendre's continued fraction, from the bottom up.
    rest = 0.0
    for depth in range(terms, 0, -1):
        rest = depth * (shape - depth) / (total - shape + 2 * depth + 1 + rest)
    return log_density - math.log(total - shape + 1 + rest)
