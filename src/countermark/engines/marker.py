"""One marking step for a batch. Every engine runs every token scheme through this."""

import math
from collections.abc import Sequence

import numpy as np

from countermark.engines.steering import MIN_PUSH, MIN_WITHIN, PROBABILITY_FLOOR, SURE, Steering
from countermark.errors import CountermarkError
from countermark.kernels.arrays import Floats, Ints, Logits, Words
from countermark.kernels.contexts import next_windows
from countermark.kernels.floor import apply_floor
from countermark.kernels.tickets import plain_pushes, step_chances
from countermark.keys.profile import Profile
from countermark.schemes.payload import Payload
from countermark.schemes.sentences.base import SentenceScheme
from countermark.schemes.tokens.base import PositionScheme
from countermark.schemes.tokens.duwak import Duwak
from countermark.stats.tails import DEFAULT_ALPHA

# Greedy decoding is steered like sampling at this temperature, and eased to half of it while
# the text is ahead. It never stops, or the later parts of a long text would go unmarked.
GREEDY_TEMPERATURE = 0.7
# Above this push a text cannot spare a step for randomness, so its push is jittered instead.
LAGGING = 1.2
JITTER = 0.25


def check_options(
    profile: Profile, payload: Payload | None, within: int | None, greedy: bool
) -> None:
    """For a scheme that only samples: it has no payload and cannot be steered."""
    profile.check_can_mark()
    name = profile.scheme.name
    if payload or within is not None:
        raise CountermarkError(f"{name} takes neither a payload nor within: use a gumbel key")
    if greedy:
        raise CountermarkError(
            f"greedy decoding leaves {name} no choice to mark: sample at a temperature above 0"
        )


class Marker:
    """It keeps nothing between steps, so rows may be reordered, dropped or rewound at will.

    `within` steers each text to be found by that token, by a detector that tries `keys_searched`
    keys. It needs the `end_tokens`.
    `greedy` says that the engine will take the best token, and not sample.
    `searches` says that it will also do Duwak's contrastive search.
    """

    def __init__(
        self,
        profile: Profile,
        *,
        payload: Payload | None = None,
        within: int | None = None,
        keys_searched: int = 1,
        greedy: bool = False,
        end_tokens: Sequence[int] = (),
        searches: bool = False,
    ) -> None:
        self.scheme, self.profile_keys = profile.scheme, profile.keys
        self.greedy, self.steering = greedy, None
        if isinstance(self.scheme, SentenceScheme | Duwak) and not searches:
            raise CountermarkError(
                f"{self.scheme.name} has to try out what the model might write, which this engine "
                "cannot do: use Countermark's own generate"
            )
        self._by_position = self.scheme if isinstance(self.scheme, PositionScheme) else None
        if self._by_position:
            check_options(profile, payload, within, greedy)
            return
        self.keyed = profile.writer(payload)
        scheme = self.keyed.scheme
        self._widths = scheme.width, scheme.repeat_width
        self.message = self.keyed.ring.message(payload) if self.keyed.ring and payload else 0
        self.free_share = 0.0 if greedy else scheme.unmarked_share
        # transformers' users pass an end token of -1 to mean none.
        self.end_tokens = np.array(sorted({token for token in end_tokens if token >= 0}), np.int64)
        self.greedy_pick = greedy and scheme.distortion_free
        if within is not None:
            if within < MIN_WITHIN:
                raise CountermarkError(f"within must be at least {MIN_WITHIN} tokens")
            log_alpha = math.log(DEFAULT_ALPHA / max(keys_searched, 1) / len(profile.readings))
            least_push = MIN_PUSH if self.greedy_pick else 1.0
            self.steering = Steering(self.keyed, self.message, within, log_alpha, least_push)
        elif self.greedy_pick:
            raise CountermarkError(
                f"greedy decoding leaves {scheme.name} no choice to mark: sample at a "
                "temperature above 0, or steer with within"
            )

    def step(self, history: Ints, logits: Logits, row_seeds: Words) -> Ints | None:
        """Mark `logits` [rows, vocabulary] in place, after temperature and truncation.

        `history` [rows, steps] holds generated tokens only. `row_seeds` are random, and stay the
        same throughout a text. Gives what the scheme's `embed` gives.
        """
        if self._by_position:
            self._by_position.choose(self.profile_keys, history.shape[1], logits, row_seeds)
            return None
        keyed, scheme = self.keyed, self.keyed.scheme
        windows, new = next_windows(history, *self._widths)
        slots = keyed.slots(windows)
        if self.steering:
            push = new * self._steer(self.steering, history, logits, slots, row_seeds)
        else:
            push = plain_pushes(new, row_seeds, history.shape[1], self.free_share)
        return scheme.embed(logits, keyed.seeds(windows), keyed.symbols(slots, self.message), push)

    def _steer(
        self, steering: Steering, history: Ints, logits: Logits, slots: Ints, row_seeds: Words
    ) -> Floats:
        free_chances, end_chances = step_chances(row_seeds, history.shape[1])
        end_tokens = self.end_tokens[self.end_tokens < logits.shape[1]]
        steerable = apply_floor(
            logits, PROBABILITY_FLOOR, SURE, end_tokens, end_chances, self.greedy
        )
        wanted = np.where(steerable, steering.pushes(history, slots), steering.least_push)
        wanted *= GREEDY_TEMPERATURE if self.greedy_pick else 1.0
        uneven = wanted * (1 + JITTER * bool(self.free_share) * (2 * free_chances - 1))
        return np.where(wanted > LAGGING, uneven, wanted * (free_chances >= self.free_share))
