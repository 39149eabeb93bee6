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
from countermark.schemes.words.keyed import (
    INNER,
    OUTER,
    KeyedWords,
    joint_normal,
    layer_seeds,
    outer_share,
)
from countermark.schemes.words.number_code import NumberCode
from countermark.schemes.words.reading import ReplyReader, answer_start
from countermark.schemes.words.schedule import Schedule, opening_goal
from countermark.schemes.words.steering import Step, WordSteering
from countermark.stats.corrections import best_of
from countermark.text.frozen.units import PREFIX, units_of
from countermark.text.tokenizer import Tokenizer

if TYPE_CHECKING:
    from countermark.schemes.words.scheme import WordGumbel

# Stands for `gumbel`'s way to join two tickets, which payloads use.
_BEST_TICKET = -1.0
# Tokens less likely than this, beside the best, are represented by one sample of them.
LEAST_RATIO = 1e-5
# Which of a row's random draws serves which purpose.
_TAIL_DRAW, _UNIT_DRAW, _TOKEN_DRAW = range(3)


@lru_cache(maxsize=8)
def prefixes_begun(tokenizer: Tokenizer) -> Ints:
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
def _are_new(contexts: Ints) -> tuple[bool, bool]:
    """Whether the next unit's outer and inner contexts are new. A reply's first unit has none."""
    outer, inner, outer_uses, inner_uses = contexts[-1, OUTER], contexts[-1, INNER], 0, 0
    for at in range(len(contexts) - 1):
        outer_uses += contexts[at, OUTER] == outer
        inner_uses += contexts[at, INNER] == inner
    return outer_uses == 0, inner_uses == 0 and len(contexts) > 1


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
def _gumbel_noise(outer: np.uint32, inner: np.uint32, share: float) -> float:
    if share == _BEST_TICKET:
        return -math.log(-math.log((max(outer, inner) + 0.5) / TICKETS))
    above = 0.5 * math.erfc(joint_normal(outer, inner, share) * math.sqrt(0.5))
    return -math.log(-math.log1p(-min(above, 1 - 1e-16)))


@kernel
def _choose(
    tokens: Ints,
    weights: Floats,
    prefix_of: Ints,
    keys: Words,
    contexts: Ints,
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
    seeds = layer_seeds(keys, contexts[-1:, :1].copy(), contexts[-1:, 1:2].copy())[0]
    winner, best, scale = 0, -math.inf, 0.0
    for index, prefix in enumerate(prefixes):
        if not prefix or previous[index] >= 0:
            continue
        outer, inner = ticket(seeds[0], prefix, symbol), ticket(seeds[1], prefix, symbol)
        # exp(noise) ≤ 1 / ((1 - u₁)(1 - u₂)), which rules out most prefixes with no logarithm.
        if masses[index] > scale * (TICKETS - 1 - outer) * (TICKETS - 1 - inner):
            score = math.log(masses[index]) + push * _gumbel_noise(outer, inner, share)
            if score > best:
                winner, best = prefix, score
                scale = math.exp(best) / TICKETS**2 if push == 1 else 0.0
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
        keyed, greedy = self.keyed, self.goal.greedy
        start, _, _, units, contexts, ending = self._reader.read(history, row_seed, prompt)
        outer_is_new, inner_is_new = _are_new(contexts)

        # The symbol is part of the payload's codeword, or else the number of the reply's table.
        slot, symbol = 0, 0 if greedy else int(row_seed) % keyed.tables
        message, share = symbol, outer_share(len(units))
        if keyed.code:
            message, share = self._message, _BEST_TICKET
            slots = keyed.slots(contexts[-1:, :1].copy())
            slot, symbol = slots[0], keyed.symbols(slots, message)[0]

        # A seed is used only once in a reply, or the sample would not be exact. The answer is
        # marked as a reader will get it: alone. So reasoning needs a table of its own.
        push, keys, stretch, in_answer = float(inner_is_new), keyed.keys, None, start is not None
        if not in_answer:
            symbol, push = (symbol + 1) % keyed.tables, push * (keyed.tables > 1 and not greedy)
        if (schedule := self._schedule) and push and in_answer:
            stretch = schedule.stretch(units, message)
            if stretch.carries_number:
                keys, share = schedule.code.layer_keys, 0.0
                [symbol] = schedule.code.symbols(contexts[-1:, INNER, None].copy(), schedule.number)
        if self._steering and push and in_answer:
            step = Step(prompt, history[start:], units, tokens, weights, stretch)
            push = self._steering.push(step, message, slot)
        race = keys, contexts, symbol, share if outer_is_new else 0.0, push
        prefixes = prefixes_begun(self.key.tokenizer)[ending]
        return _choose(tokens, weights, prefixes, *race, row_seed, len(history), greedy)

    def reasoning_tokens(self, reply: Ints) -> int:
        assert self.key.tokenizer
        return answer_start(self.key.tokenizer.spelling, reply, None) or 0

    @cached_property
    def keyed(self) -> KeyedWords:
        bits = self.goal.payload.bits if self.goal.payload else 0
        return self.scheme.keyed(self.key, bits if bits in self.key.payload_bits else 0)

    @cached_property
    def _schedule(self) -> Schedule | None:
        """A payload of a length that the key does not list is a recipient's number."""
        if not self.goal.payload or self.keyed.code:
            return None
        searches = best_of(max(self.goal.keys_searched, 1) * (1 + len(self.key.payload_bits)))
        goal = opening_goal(self.keyed.tables, searches.log_factor)
        return Schedule(self.keyed, NumberCode(self.key.keys[1]), self.goal.payload.value, goal)

    @cached_property
    def _reader(self) -> ReplyReader:
        assert self.key.tokenizer
        return ReplyReader(self.key.tokenizer.spelling)

    @cached_property
    def _message(self) -> int:
        return self.keyed.message(self.goal.payload)

    @cached_property
    def _steering(self) -> WordSteering | None:
        if self.goal.within is None:
            return None
        return WordSteering(self.keyed, self.key, self.goal, self._schedule)
