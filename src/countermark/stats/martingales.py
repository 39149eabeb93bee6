"""p-values that hold whenever the test stops, from fair bets against the null.

A bet on a score s pays exp(tilt * s) / E[exp(tilt * s)], which is 1 on average whatever earlier
outcomes chose the scores. So the running product is a martingale, as is any average of such
products, and by Ville's inequality it ever reaches 1 / p with a chance of at most p.
"""

import math
from collections.abc import Hashable

import numpy as np

from countermark.kernels.arrays import Floats, Ints

# More evidence than this would change nobody's mind, and queries cost money.
STOP_AT = 1e-9
# The shares of the groups that the alternative may hold for.
SHARES = np.array([1.0, 0.5, 0.15])[:, None]


class Bets:
    """Averages over the `tilts`, and over how many of the groups of bets have any signal."""

    def __init__(self, tilts: Floats) -> None:
        self._tilts = tilts
        self._groups: dict[Hashable, Floats] = {}
        self._log_wealth = np.zeros((len(SHARES), len(tilts)))
        self._excess = self._variance = 0.0
        self.count, self.log_p = 0, 0.0

    @property
    def z(self) -> float:
        """The scores' sum in standard deviations: approximate, and not valid after a stop."""
        return self._excess / math.sqrt(self._variance) if self._variance > 1e-12 else 0.0

    def add(self, group: Hashable, chances: Floats, scores: Floats, outcomes: Ints) -> None:
        """`outcomes` are independent draws of an index, by `chances`, under the null.

        The group and the scores must have been chosen without sight of them.
        """
        chances = chances / chances.sum()
        centred = scores - chances @ scores
        excess = float(centred[outcomes].sum())
        log_means = np.logaddexp.reduce(np.outer(centred, self._tilts) + np.log(chances)[:, None])
        before = self._groups.get(group, 0 * self._tilts)
        after = self._groups[group] = before + self._tilts * excess - len(outcomes) * log_means
        self._log_wealth += _hedged(after) - _hedged(before)
        self._excess += excess
        self._variance += len(outcomes) * float(chances @ centred**2)
        self.count += len(outcomes)
        log_mean = np.logaddexp.reduce(self._log_wealth.ravel()) - math.log(self._log_wealth.size)
        self.log_p = min(self.log_p, -float(log_mean))


def _hedged(log_wealth: Floats) -> Floats:
    with np.errstate(divide="ignore"):
        return np.asarray(np.logaddexp(np.log1p(-SHARES), np.log(SHARES) + log_wealth))
