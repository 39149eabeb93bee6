"""Tails for a weighted sum of two keys' exponential scores, as natural logs."""

import math

import numpy as np

from countermark.kernels.jit import kernel
from countermark.stats.nulls import log_gamma_tail

# Terms this many nats under the total are dropped.
NEGLIGIBLE = 45.0


@kernel
def log_pair_tail(count: int, total: float, weight: float) -> float:
    """P((1 - weight) A + weight B >= total), exactly, where A and B each sum `count` Exp(1) draws.

    An exponential of the larger scale is a geometric number of those of the smaller. So the sum is
    a Gamma of the smaller scale whose shape is 2 * count plus a negative binomial number.
    """
    small, large = min(weight, 1 - weight), max(weight, 1 - weight)
    if total <= 0 or small == 0:
        return log_gamma_tail(count, total)
    mean, ratio, shape = total / small, small / large, 2 * count
    log_chance, log_tail = count * math.log(ratio), log_gamma_tail(shape, mean)
    log_poisson = shape * math.log(mean) - mean - math.lgamma(shape + 1)
    log_p, extra = -math.inf, 0
    while True:
        log_p = np.logaddexp(log_p, log_chance + log_tail)
        # The terms rise and then fall, for both of their factors are log-concave.
        if ratio == 1 or log_chance + log_tail < log_p - NEGLIGIBLE:
            return min(log_p, 0.0)
        log_tail = np.logaddexp(log_tail, log_poisson)
        log_chance += math.log((count + extra) / (extra + 1) * (1 - ratio))
        extra += 1
        log_poisson += math.log(mean / (shape + extra))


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
