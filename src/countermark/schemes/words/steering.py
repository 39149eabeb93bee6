"""Steering for the `words` scheme: how hard to push a step, and which steps must not be pushed.

The controller compares the weighted score so far with the total that the detector will need by the
deadline, as `tokens/steering.py` does. A step that may decide whether the answer is right is only
sampled, which leaves the model's distribution there as it was.
"""

import math
import re
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from countermark.kernels.arrays import Floats, Ints
from countermark.schemes.interfaces import Goal, KeyMaterial
from countermark.schemes.payload import MAX_PAYLOAD_ERROR
from countermark.schemes.tokens.steering import (
    ARC_GOAL,
    GREEDY_TEMPERATURE,
    HORIZON,
    MEMORY,
    MIN_PUSH,
    ONE_LUCKY_TOKEN,
    OUT_OF_REACH,
    RESERVE,
    SURE,
    log_goal,
)
from countermark.schemes.words.keyed import SHORT_WEIGHT, KeyedWords, inner_contexts
from countermark.schemes.words.number_code import LOG_NUMBERS
from countermark.schemes.words.schedule import STRETCH, Schedule, Stretch, early_premium
from countermark.stats.nulls import EXPONENTIAL, normal_quantile, total_needed
from countermark.text.tokenizer import Spelling

# For each token of English prose: its share of a unit, and that unit's mean weight and square.
UNITS_A_TOKEN, MEAN_WEIGHT, MEAN_SQUARE = 0.85, 0.82, 0.71
# If even the last candidate is this likely beside the best, the sampler has truncated, and a push
# gains less. Then only a share of the remaining steps is counted on, so that the push comes early.
TRUNCATED, TRUNCATED_SHARE, USUAL_SHARE = 1e-4, 0.3, 0.9
MOST_PUSH = 12.0
# For a recipient, the opening gets this share of the deadline. The margins are in nats. The
# number's lets the record grow, and covers what its likelihood ratio loses to an exact test.
OPENING_TIME, OPENING_MARGIN, NUMBER_MARGIN = 0.55, 1.0, 8.0
LOG_UNRECORDED = LOG_NUMBERS + 6

_TOOL_CALL = re.compile(rb"<tool_call>|\[TOOL_CALLS\]|<\|python_tag\|>|<function[= ]")
_NUMBER = (
    rb"\d+%?|zero|two|three|four|five|six|seven|eight|nine|ten|eleven|twelve|\w+teen|twenty|thirty"
    rb"|forty|fifty|sixty|seventy|eighty|ninety|hundred|thousand|\w+illion|half|twice"
)
# Each matches the answer's last line, if what comes next may have to be exact.
_EXACT_LINE = re.compile(
    rb"(?i)\A(?:    |\t|def |class |import |return )"  # Code without a fence.
    rb"|[=|]"  # A sum, or a table.
    rb"|(?:@|://|\bwww\.)\S*\Z"  # An address.
    rb"|\b(?:" + _NUMBER + rb")\Z"  # The unit of a number.
)
_EXACT_TOKEN = re.compile(rb"(?i)\W*(?:" + _NUMBER + rb"|yes|no|not|true|false)\W*")
# A capital in the middle of a sentence opens a name.
_MID_SENTENCE, _CAPITAL = re.compile(rb"[a-z,]\Z"), re.compile(rb" [A-Z]")
# A word of the prompt that the model is this sure of is being copied.
COPYING = 0.5


class Step(NamedTuple):
    """One row's next step. The `answer` so far is given as tokens, and as `units`.

    `weights` are in proportion to the probabilities of the candidate `tokens`.
    """

    prompt: Ints | None
    answer: Ints
    units: Ints
    tokens: Ints
    weights: Floats
    # Where a reply for a recipient stands in its schedule.
    stretch: Stretch | None = None


def must_be_exact(step: Step, spelling: Spelling) -> bool:
    """Whether the step is in code, JSON or a tool call, or gives a number, name or quotation."""
    text, best = spelling.text(step.answer), int(step.weights.argmax())
    line, token = text[text.rfind(b"\n") + 1 :][-400:], step.tokens[best : best + 1]
    in_code = text.count(b"`") % 2 or text.count(b"{") > text.count(b"}")
    if in_code or text.lstrip()[:2] in (b'["', b"['", b"[\n") or _TOOL_CALL.search(text):
        return True
    word, confidence = spelling.text(token), step.weights[best] / step.weights.sum()
    if confidence >= SURE or _EXACT_LINE.search(line) or _EXACT_TOKEN.fullmatch(word):
        return True
    if _CAPITAL.match(word) and _MID_SENTENCE.search(line[-1:]):
        return True
    if step.prompt is None or not len(step.answer):
        return False
    # A token of the prompt is copied if it follows the same token there, or is a likely long word.
    places = np.flatnonzero(step.prompt[1:] == token[0])
    follows = (step.prompt[places] == step.answer[-1]).any()
    return bool(follows or (len(places) and len(word) > 4 and confidence >= COPYING))


@dataclass(frozen=True, repr=False)
class WordSteering:
    """The controller for one key and goal. A push multiplies the Gumbel noise."""

    keyed: KeyedWords
    key: KeyMaterial
    goal: Goal
    schedule: Schedule | None = None

    def push(self, step: Step, message: int, slot: int) -> float:
        """The push for a step that carries this `slot` of `message`, or of that table."""
        assert self.key.tokenizer
        wanted, greedy = self._wanted(step, message, slot), self.goal.greedy
        if (greedy or wanted > 1) and not must_be_exact(step, self.key.tokenizer.spelling):
            return max(wanted, MIN_PUSH) * GREEDY_TEMPERATURE if greedy else wanted
        return 0.0 if greedy else 1.0

    def _wanted(self, step: Step, message: int, slot: int) -> float:
        within, keyed = self.goal.within, self.keyed
        assert within
        schedule, stretch, z_goal, most_left = self.schedule, step.stretch, self._z_goal, math.inf
        if not schedule or not stretch:
            scored = keyed.scored(step.units[-max(within, MEMORY) :])
            scores = keyed.scores(scored, message)
        elif stretch.order == 0:
            scored, within = stretch.scored, round(OPENING_TIME * within)
            scores = keyed.scores(scored, message)
            nats = schedule.goal + early_premium(round(UNITS_A_TOKEN * within)) + OPENING_MARGIN
            z_goal = -normal_quantile(math.exp(-nats))
        elif stretch.order == 1:
            scored, z_goal = stretch.scored, self._z_for_number
            contexts = inner_contexts(step.units, scored.positions)
            scores = schedule.code.scores(contexts, scored, schedule.number)
            most_left = STRETCH - len(scored)
        else:
            return 1.0
        weights = np.where(scored.rare, 1, SHORT_WEIGHT)
        left = UNITS_A_TOKEN * (within - len(step.answer) if len(step.answer) < within else HORIZON)
        left = min(left, most_left)
        usable = max(left - RESERVE * within, left / 2)
        truncated = step.weights.min() > TRUNCATED * step.weights.max()
        push_for = partial(_push_for, counted_on=TRUNCATED_SHARE if truncated else USUAL_SHARE)
        wanted = push_for(_shortfall(scores, weights, left, z_goal), usable * MEAN_WEIGHT)
        if keyed.code:
            count, total = keyed.code.weakest_arc(scored.slots, scores, 1.0, slot)
            share = keyed.code.arc_share
            more = math.ceil(left * share)
            shortfall = total_needed(EXPONENTIAL, count + more, -ARC_GOAL) - total - more
            wanted = max(wanted, push_for(shortfall, usable * share))
        return wanted

    @cached_property
    def _z_goal(self) -> float:
        log_p = log_goal(self.key, self.goal) - math.log(self.keyed.tables)
        return -normal_quantile(math.exp(log_p))

    @cached_property
    def _z_for_number(self) -> float:
        """A number that is not recorded has to be read among all that there could be."""
        assert self.schedule
        recorded = self.key.recipients()
        log_tried = math.log(len(recorded)) if self.schedule.number in recorded else LOG_UNRECORDED
        return -normal_quantile(MAX_PAYLOAD_ERROR * math.exp(-log_tried - NUMBER_MARGIN))


def _shortfall(scores: Floats, weights: Floats, left: float, z_goal: float) -> float:
    """How far above their mean the `left` units to come must score in all.

    The weighted sum is nearly a Gamma, whose quantile is by Wilson and Hilferty's formula.
    """
    mean = weights.sum() + left * MEAN_WEIGHT
    spread = math.sqrt(weights @ weights + left * MEAN_SQUARE) / (3 * mean)
    needed = mean * (1 - spread**2 + z_goal * spread) ** 3
    return float(needed - weights @ scores - left * MEAN_WEIGHT)


def _push_for(shortfall: float, usable: float, counted_on: float) -> float:
    """The push that makes up a shortfall in so many steps, or 0 if none can."""
    need = shortfall / usable
    if need > OUT_OF_REACH + ONE_LUCKY_TOKEN / usable:
        return 0.0
    return min(1 + 1.1 * (need / counted_on - 0.85), MOST_PUSH)
