"""How hard to push each text so that it is detectable in time, and no harder."""

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from countermark.kernels.arrays import Floats, Ints
from countermark.kernels.batches import sums
from countermark.schemes.tokens.keyed import KeyedScheme
from countermark.stats.nulls import total_needed

MIN_WITHIN = 10
# No token less likely than this is picked, and a step this sure of its token is not pushed.
PROBABILITY_FLOOR = 1e-5
SURE = 0.99

MIN_PUSH = 0.5
# The last tokens before the deadline may offer no choice, so this share is not counted on.
RESERVE = 0.08
# No text scores so many deviations a token, even with one lucky one. A push would only spoil it.
OUT_OF_REACH, ONE_LUCKY_TOKEN = 5.0, 10.0
# The goal lies this far past the threshold, in nats: saved text may tokenize a little otherwise.
# A longer text has more room for that, and pays for a span search, so the margin grows with it.
MARGIN, MARGIN_A_TOKEN, MAX_MARGIN = 1.0, 0.012, 3.0
# Naming a payload takes more than finding it: so many further nats a bit,
MARGIN_A_BIT, LEAST_MARGIN, MOST_MARGIN = 0.05, 1.2, 2.6
# and so many on each arc of the ring that a single wrong bit would spoil.
ARC_GOAL = 24.0

# Past its deadline a text is kept detectable this far ahead, by its latest tokens.
HORIZON = 8
MEMORY = 256


class Pace(NamedTuple):
    """A goal, with `left` tokens in which to reach it. Only `usable` of them are counted on."""

    log_goal: float
    left: int
    usable: float

    @property
    def out_of_reach(self) -> float:
        return OUT_OF_REACH + ONE_LUCKY_TOKEN / self.usable


@dataclass(frozen=True, repr=False)
class Steering:
    """A push multiplies the mark: Gumbel noise, or a green list's bias."""

    keyed: KeyedScheme
    message: int
    within: int
    log_alpha: float
    least_push: float = 1.0

    @property
    def memory(self) -> int:
        """How many of the latest tokens count."""
        return max(self.within, MEMORY)

    def pushes(self, history: Ints, slots: Ints) -> Floats:
        """`slots` says which part of the payload each row's next token will carry."""
        keyed, steps = self.keyed, history.shape[1]
        bounds = np.arange(len(history) + 1) * min(steps, self.memory)
        scored = keyed.scored(history[:, -self.memory :].ravel(), bounds)
        scores = keyed.scheme.scores(keyed.tickets(scored, self.message))
        rows = scored.positions.searchsorted(bounds)
        (pace, arc_pace), least, pushes = self.paces(steps), self.least_at(steps), []
        for (start, end), total, slot in zip(
            pairwise(rows.tolist()), sums(scores, rows).tolist(), slots.tolist(), strict=True
        ):
            push = max(self._wanted(end - start, total, pace), least)
            if keyed.ring:
                own = scored.slots[start:end], scores[start:end]
                arc = keyed.ring.weakest_arc(*own, keyed.null.moments[0], slot)
                push = max(push, self._wanted(*arc, arc_pace))
            pushes.append(push)
        return np.array(pushes)

    def paces(self, steps: int) -> tuple[Pace, Pace]:
        """For the whole text, and for one arc of its payload."""
        left = HORIZON if steps >= self.within else self.within - steps
        arc_left = math.ceil(left * self.keyed.ring.arc_share) if self.keyed.ring else left
        return self._pace(self._log_goal, left), self._pace(-ARC_GOAL, arc_left)

    def least_at(self, steps: int) -> float:
        return self.least_push if steps >= self.within else self._eased_push

    def _pace(self, log_goal: float, left: int) -> Pace:
        return Pace(log_goal, left, max(left - RESERVE * self.within, left / 2))

    @cached_property
    def _log_goal(self) -> float:
        bits = self.keyed.ring.bits if self.keyed.ring else 0
        margin = min(MARGIN + MARGIN_A_TOKEN * self.within, MAX_MARGIN)
        for_each_bit = min(max(MARGIN_A_BIT * bits, LEAST_MARGIN), MOST_MARGIN)
        return self.log_alpha - margin - bits * (math.log(2) + for_each_bit)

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
