"""Test martingales: p-values that stay valid whenever a test stops (Ville, 1939).

Under the null, outcome i has probability q_i. With scores s_i fixed before the outcome is seen,

    e(t) = exp(t * s_outcome) / sum_i q_i exp(t * s_i)

is an e-value: its mean is 1 for every tilt t. So the running product M_n of such e-values is a
martingale, as is any fixed mixture of products, and p = 1 / max_n M_n is a p-value by Ville's
inequality. See Ramdas et al. (2023), "Game-theoretic statistics and safe anytime-valid inference".
"""

import math
from collections.abc import Hashable

import numpy as np

from countermark.kernels.arrays import Floats, Ints

# By default a sequential test stops below this p-value, since further queries cost money.
STOP_AT = 1e-9
# Guesses at the share of the groups that carry any signal.
SIGNAL_SHARES = np.array([1.0, 0.5, 0.15])[:, None]


class Martingale:
    """A sequential test that mixes over `tilts`, and over how many groups carry any signal.

    With E_g(t) the product of group g's e-values, M is the mean over tilts t and `SIGNAL_SHARES` w
    of prod_g (1 - w + w * E_g(t)). `count` is the number of outcomes so far, and `log_p` is -log
    max M.
    """

    def __init__(self, tilts: Floats) -> None:
        self._tilts = tilts
        self._groups: dict[Hashable, Floats] = {}
        self._log_values = np.zeros((len(SIGNAL_SHARES), len(tilts)))
        self._excess = self._variance = 0.0
        self.count, self.log_p = 0, 0.0

    @property
    def z(self) -> float:
        """The z-score of the summed scores: approximate, and not valid after an early stop."""
        return self._excess / math.sqrt(self._variance) if self._variance > 1e-12 else 0.0

    def add(self, group: Hashable, probabilities: Floats, scores: Floats, outcomes: Ints) -> None:
        """Multiply in the e-values of `outcomes`, which are indices into `scores`.

        Under the null each is an independent draw by `probabilities`. The group and the scores must
        have been chosen without sight of them.
        """
        probabilities = probabilities / probabilities.sum()
        centred = scores - probabilities @ scores
        excess = float(centred[outcomes].sum())
        log_means = np.logaddexp.reduce(
            np.outer(centred, self._tilts) + np.log(probabilities)[:, None]
        )
        before = self._groups.get(group, 0 * self._tilts)
        after = self._groups[group] = before + self._tilts * excess - len(outcomes) * log_means
        self._log_values += _mixed(after) - _mixed(before)
        self._excess += excess
        self._variance += len(outcomes) * float(probabilities @ centred**2)
        self.count += len(outcomes)
        log_mean = np.logaddexp.reduce(self._log_values.ravel()) - math.log(self._log_values.size)
        self.log_p = min(self.log_p, -float(log_mean))


def _mixed(log_e_values: Floats) -> Floats:
    """[shares, tilts]: log(1 - w + w * E), for one group's e-value E at each tilt."""
    with np.errstate(divide="ignore"):
        return np.asarray(
            np.logaddexp(np.log1p(-SIGNAL_SHARES), np.log(SIGNAL_SHARES) + log_e_values)
        )
