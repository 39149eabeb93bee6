"""Steering: a feedback controller that pushes each text just hard enough to be found in time.

At each step it compares the score so far with the total that the detector will need by the
deadline. The shortfall for each remaining token, in standard deviations, sets the push.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from countermark.kernels.arrays import Floats, Ints
from countermark.schemes.interfaces import Goal, KeyMaterial
from countermark.schemes.tokens.keyed import KeyedScheme
from countermark.stats.corrections import DEFAULT_ALPHA, best_of
from countermark.stats.nulls import total_needed
from countermark.stats.spans import sums

MIN_WITHIN = 10
# No token less likely than the floor is chosen, and a step this sure of its token is not pushed.
PROBABILITY_FLOOR = 1e-5
SURE = 0.99

# Greedy decoding is steered like sampling at this temperature. While a text is ahead, its push
# falls to `MIN_PUSH`, and never to 0, or the later parts of a long text would go unmarked.
GREEDY_TEMPERATURE = 0.7
MIN_PUSH = 0.5
# Above this push a text cannot spare a step for randomness, so its push is jittered instead.
LAGGING = 1.2
JITTER = 0.25

# The last tokens before the deadline may offer no choice, so this share is not counted on.
RESERVE = 0.08
# Give up if the z-score needed for each token exceeds the first, after one token adds the second.
OUT_OF_REACH, ONE_LUCKY_TOKEN = 5.0, 10.0
# The goal lies this far past the threshold, in nats: saved text may tokenize a little otherwise.
# A longer text has more room for that, and pays for a span search, so the margin grows with it.
MARGIN, MARGIN_A_TOKEN, MAX_MARGIN = 1.0, 0.012, 3.0
# Naming a payload takes more than finding it. Each bit needs further nats, which grow with the
# length, between these limits. So does each arc of slots that a single wrong bit would spoil.
MARGIN_A_BIT, LEAST_MARGIN, MOST_MARGIN = 0.05, 1.2, 2.6
ARC_GOAL = 24.0

# Past its deadline a text is kept detectable `HORIZON` tokens ahead, by its last `MEMORY` tokens.
HORIZON = 8
MEMORY = 256


def log_goal(key: KeyMaterial, goal: Goal) -> float:
    """The log p that a steered text should reach: the detector's threshold, and a margin."""
    assert goal.within is not None
    searches = best_of(max(goal.keys_searched, 1)).best_of(1 + len(key.payload_bits))
    bits = goal.payload.bits if goal.payload else 0
    margin = min(MARGIN + MARGIN_A_TOKEN * goal.within, MAX_MARGIN)
    for_each_bit = min(max(MARGIN_A_BIT * bits, LEAST_MARGIN), MOST_MARGIN)
    log_alpha = math.log(DEFAULT_ALPHA) - searches.log_factor
    return log_alpha - margin - bits * (math.log(2) + for_each_bit)


class Pace(NamedTuple):
    """A log p-value to reach within `left` tokens. Only `usable` of them are counted on."""

    log_goal: float
    left: int
    usable: float

    @property
    def out_of_reach(self) -> float:
        return OUT_OF_REACH + ONE_LUCKY_TOKEN / self.usable


@dataclass(frozen=True, repr=False)
class Steering:
    """The controller for one key and deadline. A push multiplies the Gumbel noise or the bias."""

    keyed: KeyedScheme
    message: int
    within: int
    log_goal: float
    least_push: float = 1.0

    @property
    def memory(self) -> int:
        """How many of the latest tokens count."""
        return max(self.within, MEMORY)

    def pushes(self, history: Ints, slots: Ints) -> Floats:
        """Each row's push. `slots` says which symbol of the payload its next token will carry."""
        keyed, steps = self.keyed, history.shape[1]
        bounds = np.arange(len(history) + 1) * min(steps, self.memory)
        scored = keyed.scored(history[:, -self.memory :].ravel(), bounds)
        scores = keyed.scores(scored, self.message)
        rows = scored.positions.searchsorted(bounds)
        (pace, arc_pace), least, pushes = self.paces(steps), self.least_at(steps), []
        for (start, end), total, slot in zip(
            pairwise(rows.tolist()), sums(scores, rows).tolist(), slots.tolist(), strict=True
        ):
            push = max(self._wanted(end - start, total, pace), least)
            if keyed.code:
                own = scored.slots[start:end], scores[start:end]
                arc = keyed.code.weakest_arc(*own, keyed.null.moments[0], slot)
                push = max(push, self._wanted(*arc, arc_pace))
            pushes.append(push)
        return np.array(pushes)

    def paces(self, steps: int) -> tuple[Pace, Pace]:
        """The goals after `steps` tokens: for the whole text, and for one arc of its payload."""
        left = HORIZON if steps >= self.within else self.within - steps
        arc_left = math.ceil(left * self.keyed.code.arc_share) if self.keyed.code else left
        return self._pace(self.log_goal, left), self._pace(-ARC_GOAL, arc_left)

    def least_at(self, steps: int) -> float:
        """The least push after `steps` tokens."""
        return self.least_push if steps >= self.within else self._eased_push

    def _pace(self, log_goal: float, left: int) -> Pace:
        return Pace(log_goal, left, max(left - RESERVE * self.within, left / 2))

    @cached_property
    def _eased_push(self) -> float:
        """Under a deadline so tight that every text starts behind, one that gets ahead eases off.

        That wins back some of the likelihood which the push cost. Other deadlines never ease.
        """
        opening = max(self._wanted(0, 0.0, self.paces(0)[0]), 1.0)
        return min(self.least_push, max(opening**-2, MIN_PUSH))

    def _wanted(self, count: int, total: float, pace: Pace) -> float:
        goal = total_needed(self.keyed.null, count + pace.left, pace.log_goal)
        mean, deviation = self.keyed.null.moments
        need = (goal - total - pace.left * mean) / (pace.usable * deviation)
        return 0.0 if need > pace.out_of_reach else self.keyed.scheme.push_for(float(need))
