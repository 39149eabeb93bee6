"""Short marked replies to many prompts, with what else each step could have said."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import torch

from countermark.kernels.arrays import Floats, Ints, Logits, Words
from countermark.kernels.gumbel_max import plain_sample
from countermark.models.causal_lm import LanguageModel
from countermark.models.kv_cache import LockstepBatch
from countermark.schemes.interfaces import Marker

# A step chooses among at most so many tokens, each at least this likely beside the best.
CANDIDATES, LEAST_RATIO = 8, 0.1


@dataclass(frozen=True, eq=False)
class RewordingTask:
    """A `prompt` that asks for a `piece` in other words, and in `limit` tokens at most."""

    piece: str
    source: tuple[int, ...]
    prompt: list[int]
    limit: int


@dataclass
class SampledLine:
    """`tokens` includes the one that ended the reply, if it `ended` in time.

    `probabilities` has, for each step, the probability of each token that could have been drawn: over the key
    if the scheme is distortion-free, and otherwise given the key.
    """

    tokens: list[int] = field(default_factory=list)
    probabilities: list[dict[int, float]] = field(default_factory=list)
    ended: bool = False


def likely(raw: torch.Tensor) -> tuple[Logits, Ints]:
    """Each row's best logits and their tokens. Those that are too unlikely get -inf."""
    values, ids = (part.numpy(force=True) for part in raw.topk(min(CANDIDATES, raw.shape[1])))
    values[values < values[:, :1] + np.log(LEAST_RATIO)] = -np.inf
    return values, ids


def ends_line(model: LanguageModel, token: int) -> bool:
    return token in model.end_tokens or "\n" in model.decode([token])


def choose(
    raw: torch.Tensor, history: Ints, seeds: Words, marker: Marker
) -> tuple[Ints, list[dict[int, float]]]:
    """Each row's token, and the probabilities by which it was drawn."""
    values, ids = likely(raw)
    logits: Logits = np.full(raw.shape, -np.inf, np.float32)
    np.put_along_axis(logits, ids, values, axis=1)
    marker.step(history, logits, seeds)
    if not marker.distortion_free:
        values = np.take_along_axis(logits, ids, axis=1)
    chosen = plain_sample(logits, seeds, history.shape[1])
    probabilities = torch.from_numpy(values).double().softmax(dim=1).tolist()
    return chosen, [
        {token: probability for token, probability in zip(*row, strict=True) if probability > 0}
        for row in zip(ids.tolist(), probabilities, strict=True)
    ]


def draft(
    model: LanguageModel,
    prompts: Sequence[list[int]],
    limits: Sequence[int],
    seeds: Words,
    marker: Marker,
    temperature: float,
) -> list[SampledLine]:
    """One line for each prompt, of at most its limit in tokens."""
    lines = [SampledLine() for _ in prompts]
    live = list(range(len(prompts)))
    with torch.inference_mode():
        rows = LockstepBatch(model, prompts)
        while True:
            history = np.array([lines[row].tokens for row in live], np.int64)
            tokens, probabilities = choose(rows.logits / temperature, history, seeds[live], marker)
            going = []
            for place, (row, token) in enumerate(zip(live, tokens.tolist(), strict=True)):
                line = lines[row]
                line.tokens.append(token)
                line.probabilities.append(probabilities[place])
                line.ended = ends_line(model, token)
                if not line.ended and len(line.tokens) < limits[row]:
                    going.append(place)
            if not going:
                return lines
            if len(going) < len(live):
                rows.keep(going)
                live = [live[place] for place in going]
            rows.read([lines[row].tokens[-1:] for row in live])


# Beam search for small, likely edits of a line that are reward much to the caller.

# In weight: the cost of a token added, dropped or replaced.
EDIT = 1.0


@dataclass(frozen=True, eq=False)
class Beam:
    """A reply so far. `distances` are its edit distances from each opening of the source."""

    task: RewordingTask
    distances: Ints
    tokens: tuple[int, ...] = ()
    log_probability: float = 0.0

    @cached_property
    def reached(self) -> int:
        """How many of the source's tokens it has dealt with."""
        return len(self.distances) - 1 - int(self.distances[::-1].argmin())

    @property
    def edits(self) -> int:
        return int(self.distances[self.reached])

    @property
    def cost(self) -> float:
        return EDIT * self.edits - self.log_probability

    @property
    def whole(self) -> list[int]:
        """The reply if it followed its source from here on."""
        return [*self.tokens, *self.task.source[self.reached :]]

    def then(self, token: int, log_probability: float) -> "Beam":
        old, places = self.distances, np.arange(len(self.distances))
        new = old + 1
        new[1:] = np.minimum(new[1:], old[:-1] + np.not_equal(self.task.source, token))
        new = np.minimum.accumulate(new - places) + places
        return Beam(self.task, new, (*self.tokens, token), self.log_probability + log_probability)


# In weight, to set against each beam's cost. -inf rules one out.
Reward = Callable[[Sequence[Beam]], Floats]


def _extensions(
    model: LanguageModel,
    beams: list[Beam],
    logits: torch.Tensor,
    usual: dict[RewordingTask, list[float]],
) -> Iterator[tuple[int, Beam]]:
    """Each with the row that it comes from.

    Small models drop whole clauses with great confidence. So the source's next token is always an
    option, and costs only as much as the edits so far have made it less likely than is `usual`.
    """
    logs = logits.log_softmax(dim=1).cpu()
    following = [beam.task.source[beam.reached] for beam in beams]
    own = logs[range(len(beams)), following].tolist()
    for beam, log in zip(beams, own, strict=True):
        if not beam.edits:
            usual[beam.task].append(log)
    for row, (beam, values, ids) in enumerate(zip(beams, *likely(logs), strict=True)):
        allowance = sum(usual[beam.task][beam.reached : beam.reached + 1])
        yield row, beam.then(following[row], min(own[row] - allowance, 0.0))
        for token, log in zip(ids.tolist(), values.tolist(), strict=True):
            if log > -np.inf and token != following[row] and not ends_line(model, token):
                yield row, beam.then(token, log)


@torch.inference_mode()
def search(
    model: LanguageModel, tasks: Sequence[RewordingTask], reward: Reward, width: int
) -> list[Beam]:
    """The edited replies that came to the end of their sources, the best first."""
    beams = [Beam(it, np.arange(len(it.source) + 1)) for it in tasks]
    rows = LockstepBatch(model, [it.prompt for it in tasks])
    finished: dict[Beam, float] = {}
    usual: dict[RewordingTask, list[float]] = defaultdict(list)
    while True:
        options = list(_extensions(model, beams, rows.logits, usual))
        totals = reward([it for _, it in options]) - [it.cost for _, it in options]
        kept, room = [], dict.fromkeys(tasks, width)
        for place in np.argsort(-totals, kind="stable"):
            beam = options[place][1]
            task, allowed = beam.task, totals[place] > -np.inf
            if beam.reached == len(task.source):
                if allowed and beam.edits:
                    finished[beam] = totals[place]
            elif not beam.edits or (allowed and room[task] and len(beam.tokens) < task.limit):
                room[task] -= bool(beam.edits)
                kept.append(options[place])
        if not kept:
            return sorted(finished, key=finished.__getitem__, reverse=True)
        beams = [beam for _, beam in kept]
        rows.keep([row for row, _ in kept])
        rows.read([[beam.tokens[-1]] for beam in beams])
