"""The marker of the `words` scheme. A step is an exact sample of the model, in three draws.

1. True randomness decides whether the next token starts a unit. If not, it also picks the token.
2. The key picks the unit's prefix by Gumbel-max, over each prefix's summed probability.
3. True randomness picks among the tokens with that prefix, such as " the", " The" and " theory".
"""

import math
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING

import numpy as np

from countermark.kernels.arrays import Floats, Ints, Logits, Words
from countermark.kernels.jit import inlined, kernel
from countermark.kernels.prf import TICKETS, previous_uses, row_draw, ticket
from countermark.kernels.softmax import likely_tokens
from countermark.schemes.interfaces import Marker, Prompts
from countermark.schemes.tokens.marker import check_steerable
from countermark.schemes.words.keyed import KeyedWords, joint_normal, unit_contexts
from countermark.schemes.words.steering import Step, WordSteering, answer_start
from countermark.text.frozen.units import PREFIX, units_of
from countermark.text.tokenizer import Tokenizer

if TYPE_CHECKING:
    from countermark.schemes.words.scheme import WordGumbel

# The outer key's share of a step. A reply opens with more for the inner key, so that a short one
# too can be shown to be authentic. The rest favours the outer key, which outlasts edits.
OPENING_UNITS, OPENING_SHARE, LATER_SHARE = 40, 0.55, 0.85
# Stands for `gumbel`'s way to join two tickets, which payloads use.
_BEST_TICKET = -1.0
# Tokens less likely than this, beside the best, are represented by one sample of them.
LEAST_RATIO = 1e-5
# Which of a row's random draws serves which purpose.
_TAIL_DRAW, _UNIT_DRAW, _TOKEN_DRAW = range(3)


@lru_cache(maxsize=8)
def _prefixes_begun(tokenizer: Tokenizer) -> Ints:
    """[ending, token]: the prefix of the unit that a token begins after such an ending, or 0."""
    spelling = tokenizer.spelling
    tokens, tables = np.arange(spelling.size), []
    # These are `IN_WORD`, `AFTER_WORD` and `OUTSIDE`.
    for opening in (b"a", b"a*", b"a "):
        data, bounds = spelling.spelled(tokens, np.arange(len(tokens) + 1))
        inserted = np.tile(np.frombuffer(opening, np.uint8), len(tokens))
        data = np.insert(data, bounds[:-1].repeat(len(opening)), inserted)
        units, rows, _ = units_of(data, bounds + len(opening) * np.arange(len(bounds)))
        [plain], _, _ = units_of(np.frombuffer(b"a", np.uint8).copy(), np.arange(2))
        begins = (np.diff(rows) > 1) & (units[rows[:-1]] == plain)
        tables.append(np.where(begins, units.take(rows[:-1] + 1, mode="clip") & PREFIX, 0))
    # A model may have more logits than tokens. Those, and special tokens, are nothing to a reader.
    prefixes = np.pad(tables, ((0, 0), (0, 1)))
    prefixes[:, spelling.added] = 0
    return prefixes


@kernel
def _next_context(units: Ints) -> tuple[Ints, bool, bool]:
    """The next unit's contexts [2, 1, 1], and whether its outer and its inner one are new."""
    contexts = unit_contexts(units)
    outer_is_new = previous_uses(contexts[:, 0])[-1] < 0
    inner_is_new = len(units) > 0 and previous_uses(contexts[:, 1])[-1] < 0
    return contexts[-1].copy().reshape(2, 1, 1), outer_is_new, inner_is_new


@inlined
def _sample(weights: Floats, prefixes: Ints, prefix: int, draw: float) -> int:
    """The index of a candidate with this prefix, or with any if it is negative."""
    total = 0.0
    for index in range(len(weights)):
        total += weights[index] * (prefix < 0 or prefixes[index] == prefix)
    remaining, chosen = draw * total, 0
    for index in range(len(weights)):
        if weights[index] > 0 and (prefix < 0 or prefixes[index] == prefix):
            chosen, remaining = index, remaining - weights[index]
            if remaining < 0:
                break
    return chosen


@kernel
def _gumbel_noise(seeds: Words, prefix: int, symbol: int, share: float) -> float:
    outer, inner = ticket(seeds[0], prefix, symbol), ticket(seeds[1], prefix, symbol)
    if share == _BEST_TICKET:
        return -math.log(-math.log((max(outer, inner) + 0.5) / TICKETS))
    above = 0.5 * math.erfc(joint_normal(outer, inner, share) * math.sqrt(0.5))
    return -math.log(-math.log1p(-min(above, 1 - 1e-16)))


@kernel
def _choose(
    tokens: Ints,
    weights: Floats,
    prefix_of: Ints,
    seeds: Words,
    symbol: int,
    share: float,
    push: float,
    row_seed: np.uint64,
    step: int,
    greedy: bool,
) -> int:
    """One of the candidate `tokens`, whose `weights` are in proportion to their probabilities."""
    prefixes = prefix_of[np.minimum(tokens, len(prefix_of) - 1)]
    draw = row_draw(row_seed, step, _UNIT_DRAW)
    plain = int(weights.argmax()) if greedy else _sample(weights, prefixes, -1, draw)
    if push == 0 or prefixes[plain] == 0:
        return int(tokens[plain])
    # Add each token's weight to that of the first token with its prefix.
    previous, masses = previous_uses(prefixes), weights.copy()
    for index in range(len(tokens) - 1, -1, -1):
        if previous[index] >= 0:
            masses[previous[index]] += masses[index]
    winner, best = 0, -math.inf
    for index, prefix in enumerate(prefixes):
        if prefix and previous[index] < 0 and masses[index] > 0:
            score = math.log(masses[index]) + push * _gumbel_noise(seeds, prefix, symbol, share)
            if score > best:
                winner, best = prefix, score
    if greedy:
        return int(tokens[(weights * (prefixes == winner)).argmax()])
    return int(tokens[_sample(weights, prefixes, winner, row_draw(row_seed, step, _TOKEN_DRAW))])


@dataclass(frozen=True, eq=False, repr=False)
class WordMarker(Marker):
    """Reads each row's history as a reader would, and chooses its next token."""

    scheme: "WordGumbel"
    takes_candidates = True

    def check_goal(self) -> None:
        check_steerable(self.scheme.name, self.goal, needs_sampling=True)

    def step(
        self, history: Ints, logits: Logits, row_seeds: Words, prompts: Prompts = None
    ) -> Ints:
        chosen = np.zeros(len(logits), np.int64)
        for row, (values, row_seed) in enumerate(zip(logits, row_seeds, strict=True)):
            draw = row_draw(row_seed, history.shape[1], _TAIL_DRAW)
            # A steered step takes no token from the tail, which could be nonsense.
            tokens, weights = likely_tokens(values, LEAST_RATIO, draw, self._steering is None)
            if len(tokens):
                prompt = None if prompts is None else prompts[row]
                chosen[row] = self.choose(history[row], tokens, weights, row_seed, prompt)
                values.fill(-np.inf)
                values[chosen[row]] = 0
        return chosen

    def choose(
        self,
        history: Ints,
        tokens: Ints,
        weights: Floats,
        row_seed: np.uint64,
        prompt: Ints | None = None,
    ) -> int:
        assert self.key.tokenizer
        spelling, keyed, greedy = self.key.tokenizer.spelling, self.keyed, self.goal.greedy
        # Reasoning is left unmarked, and the answer is marked as a reader will get it: alone.
        start = answer_start(spelling, history, prompt)
        answer = history[len(history) if start is None else start :]
        data, bounds = spelling.spelled(answer, np.array([0, len(answer)]))
        units, _, [ending] = units_of(data, bounds)
        (outer, inner), outer_is_new, inner_is_new = _next_context(units)

        # The message is the payload's codeword, or else the number of the reply's table.
        message = self._message if keyed.code or greedy else int(row_seed) % keyed.tables
        slot = keyed.slots(outer)
        share = OPENING_SHARE if len(units) < OPENING_UNITS else LATER_SHARE
        # A seed is used only once in a reply, or the sample would not be exact.
        share = 0.0 if not outer_is_new else _BEST_TICKET if keyed.code else share
        push = float(inner_is_new)
        if self._steering and inner_is_new:
            step = Step(prompt, answer, data.tobytes(), units, tokens, weights)
            push = self._steering.push(step, message, slot[0])
        return _choose(
            tokens,
            weights,
            _prefixes_begun(self.key.tokenizer)[ending],
            keyed.layer_seeds(keyed.keys, outer, inner)[0],
            keyed.symbols(slot, message)[0],
            share,
            push,
            row_seed,
            len(history),
            greedy,
        )

    def reasoning_tokens(self, reply: Ints) -> int:
        assert self.key.tokenizer
        return answer_start(self.key.tokenizer.spelling, reply, None) or 0

    @cached_property
    def keyed(self) -> KeyedWords:
        return self.scheme.keyed(self.key, self.goal.payload.bits if self.goal.payload else 0)

    @cached_property
    def _message(self) -> int:
        return self.keyed.message(self.goal.payload)

    @cached_property
    def _steering(self) -> WordSteering | None:
        return None if self.goal.within is None else WordSteering(self.keyed, self.key, self.goal)
