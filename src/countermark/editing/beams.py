"""Beam search for small, likely edits of a line that are worth much to the caller."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch

from countermark.editing.drafting import Request, ends_line, likely
from countermark.kernels.arrays import Floats, Ints
from countermark.models.causal_lm import LanguageModel
from countermark.models.kv_cache import Rows

# In nats: the cost of a token added, dropped or replaced.
EDIT = 1.0


@dataclass(frozen=True, eq=False)
class Beam:
    """A reply so far. `distances` are its edit distances from each opening of the source."""

    request: Request
    distances: Ints
    tokens: tuple[int, ...] = ()
    log_chance: float = 0.0

    @cached_property
    def reached(self) -> int:
        """How many of the source's tokens it has dealt with."""
        return len(self.distances) - 1 - int(self.distances[::-1].argmin())

    @property
    def edits(self) -> int:
        return int(self.distances[self.reached])

    @property
    def cost(self) -> float:
        return EDIT * self.edits - self.log_chance

    @property
    def whole(self) -> list[int]:
        """The reply if it followed its source from here on."""
        return [*self.tokens, *self.request.source[self.reached :]]

    def then(self, token: int, log_chance: float) -> "Beam":
        old, places = self.distances, np.arange(len(self.distances))
        new = old + 1
        new[1:] = np.minimum(new[1:], old[:-1] + np.not_equal(self.request.source, token))
        new = np.minimum.accumulate(new - places) + places
        return Beam(self.request, new, (*self.tokens, token), self.log_chance + log_chance)


# In nats, to set against each beam's cost. -inf rules one out.
Worth = Callable[[Sequence[Beam]], Floats]


def _extensions(
    model: LanguageModel, beams: list[Beam], logits: torch.Tensor, usual: dict[Request, list[float]]
) -> Iterator[tuple[int, Beam]]:
    """Each with the row that it comes from.

    Small models drop whole clauses with great confidence. So the source's next token is always an
    option, and costs only as much as the edits so far have made it less likely than is `usual`.
    """
    logs = logits.log_softmax(dim=1).cpu()
    following = [beam.request.source[beam.reached] for beam in beams]
    own = logs[range(len(beams)), following].tolist()
    for beam, log in zip(beams, own, strict=True):
        if not beam.edits:
            usual[beam.request].append(log)
    for row, (beam, values, ids) in enumerate(zip(beams, *likely(logs), strict=True)):
        allowance = sum(usual[beam.request][beam.reached : beam.reached + 1])
        yield row, beam.then(following[row], min(own[row] - allowance, 0.0))
        for token, log in zip(ids.tolist(), values.tolist(), strict=True):
            if log > -np.inf and token != following[row] and not ends_line(model, token):
                yield row, beam.then(token, log)


@torch.inference_mode()
def search(
    model: LanguageModel, requests: Sequence[Request], worth: Worth, width: int
) -> list[Beam]:
    """The edited replies that came to the end of their sources, the best first."""
    beams = [Beam(it, np.arange(len(it.source) + 1)) for it in requests]
    rows = Rows(model, [it.prompt for it in requests])
    finished: dict[Beam, float] = {}
    usual: dict[Request, list[float]] = defaultdict(list)
    while True:
        options = list(_extensions(model, beams, rows.logits, usual))
        totals = worth([it for _, it in options]) - [it.cost for _, it in options]
        kept, room = [], dict.fromkeys(requests, width)
        for place in np.argsort(-totals, kind="stable"):
            beam = options[place][1]
            request, allowed = beam.request, totals[place] > -np.inf
            if beam.reached == len(request.source):
                if allowed and beam.edits:
                    finished[beam] = totals[place]
            elif not beam.edits or (allowed and room[request] and len(beam.tokens) < request.limit):
                room[request] -= bool(beam.edits)
                kept.append(options[place])
        if not kept:
            return sorted(finished, key=finished.__getitem__, reverse=True)
        beams = [beam for _, beam in kept]
        rows.keep([row for row, _ in kept])
        rows.read([[beam.tokens[-1]] for beam in beams])
