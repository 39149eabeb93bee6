"""How hard to push each text so that it is detectable in time, and no harder."""

import math
from dataclasses import dataclass
from functools import cached_property

from countermark.kernels.arrays import Ints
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
PAYLOAD_MARGIN = 1.2
# and so many on each arc of the ring that a single wrong bit would spoil.
ARC_GOAL = 24.0

# Past its deadline a text is kept detectable this far ahead, by its latest tokens.
HORIZON = 8
MEMORY = 256


@dataclass(frozen=True, repr=False)
class Steering:
    """A push multiplies the mark: Gumbel noise, or a green list's bias."""

    keyed: KeyedScheme
    message: int
    within: int
    log_alpha: float
    least_push: float = 1.0

    def push(self, history: Ints, slot: int) -> float:
        """`slot` is the part of the payload that the next token will carry."""
        scored = self.keyed.scored(history[-max(self.within, MEMORY) :])
        scores = self.keyed.scheme.scores(self.keyed.tickets(scored, self.message))
        due = len(history) >= self.within
        left = HORIZON if due else self.within - len(history)
        push = self._wanted(len(scores), scores.sum(), left, self._log_goal)
        if ring := self.keyed.ring:
            count, total, share = ring.weakest_arc(
                scored.slots, scores, self.keyed.null.moments[0], slot
            )
            push = max(push, self._wanted(count, total, math.ceil(left * share), -ARC_GOAL))
        return max(push, self.least_push if due else self._eased_push)

    @cached_property
    def _log_goal(self) -> float:
        bits = self.keyed.ring.bits if self.keyed.ring else 0
        margin = min(MARGIN + MARGIN_A_TOKEN * self.within, MAX_MARGIN)
        return self.log_alpha - margin - bits * (math.log(2) + PAYLOAD_MARGIN)

    @cached_property
    def _eased_push(self) -> float:
        """Under a deadline so tight that every text starts behind, one that gets ahead eases off.

        That wins back some of the likelihood which the push cost. Other deadlines never ease.
        """
        opening = max(self._wanted(0, 0.0, self.within, self._log_goal), 1.0)
        return min(self.least_push, max(opening**-2, MIN_PUSH))

    def _wanted(self, count: int, total: float, left: int, log_goal: float) -> float:
        goal = total_needed(self.keyed.null, count + left, log_goal)
        mean, deviation = self.keyed.null.moments
        usable = max(left - RESERVE * self.within, left / 2)
        need = (goal - total - left * mean) / (usable * deviation)
        hopeless = need > OUT_OF_REACH + ONE_LUCKY_TOKEN / usable
        return 0.0 if hopeless else self.keyed.scheme.push_for(float(need))
