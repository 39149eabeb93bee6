"""How hard to push each text so that it is detectable in time, and no harder."""

import math
from dataclasses import dataclass

from countermark.kernels.arrays import Ints
from countermark.schemes.tokens.keyed import KeyedScheme
from countermark.stats.nulls import total_needed

MIN_WITHIN = 10
# No token less likely than this is picked, and a step this sure of its token is not pushed.
PROBABILITY_FLOOR = 1e-5
SURE = 0.99

# A text needs no push while each token left must score only this many standard deviations above
# chance. The push then grows by GAIN for each further deviation.
PACE = 0.6
GAIN = 1.0
RESERVE = 0
MAX_PUSH = 4.0
# The goal lies this far past the threshold, in nats: saved text may tokenize a little otherwise.
MARGIN = 1.0
# To name a payload, each part of it must stand out, not only their sum. In nats a bit.
PAYLOAD_MARGIN = 0.7

# Past its deadline a text is kept detectable this far ahead, by its latest tokens.
HORIZON = 16
MEMORY = 256


@dataclass(frozen=True, repr=False)
class Steering:
    keyed: KeyedScheme
    message: int
    within: int
    log_alpha: float

    def push(self, history: Ints) -> float:
        """The mark's strength for the next token. Under 1 means that the text is ahead."""
        left = self.within - len(history) if len(history) < self.within else HORIZON
        scored = self.keyed.scored(history[-max(self.within, MEMORY) :])
        total = self.keyed.scheme.scores(self.keyed.tickets(scored, self.message)).sum()
        bits = self.keyed.ring.bits if self.keyed.ring else 0
        log_goal = self.log_alpha - MARGIN - bits * (math.log(2) + PAYLOAD_MARGIN)
        goal = total_needed(self.keyed.null, len(scored) + left, log_goal)
        mean, deviation = self.keyed.null.moments
        need = (goal - total - left * mean) / (max(left - RESERVE, left / 2) * deviation)
        return float(min(1 + GAIN * (need - PACE), MAX_PUSH))
