"""Beam search for replies that are likely, near a source line, and worth much to the caller."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch

from countermark.engines.drafting import Request, ends_line, likely
from countermark.engines.language_model import LanguageModel
from countermark.engines.rows import Rows
from countermark.kernels.arrays import Floats, Ints

# In nats: the cost of a token added, dropped or replaced.
EDIT = 1.0
# Small models drop whole clauses with great confidence. So once a reply has followed its source
# for `IN_STEP` tokens, following on never costs more than this.
FOLLOWING, IN_STEP = 1.0, 3
# A reply so many nats behind a finished one seldom catches up.
BEHIND = 3.0


@dataclass(frozen=True, eq=False)
class Beam:
    """A reply so far. `distances` are its edit distances from each opening of the source."""

    request: Request
    distances: Ints
    tokens: tuple[int, ...] = ()
    log_chance: float = 0.0
    ended: bool = False

    @property
    def reached(self) -> int:
        """How many of the source's tokens it has dealt with."""
        return len(self.distances) - 1 - (0 if self.ended else int(self.distances[::-1].argmin()))

    @property
    def whole(self) -> list[int]:
        """The reply if it followed its source from here on."""
        return [*self.tokens, *self.request.source[self.reached :]]

    @property
    def score(self) -> float:
        return self.log_chance - EDIT * int(self.distances[self.reached])

    def then(self, token: int, log_chance: float, ends: bool) -> "Beam":
        if ends:
            return replace(self, log_chance=self.log_chance + log_chance, ended=True)
        old, places = self.distances, np.arange(len(self.distances))
        new = old + 1
        new[1:] = np.minimum(new[1:], old[:-1] + np.not_equal(self.request.source, token))
        new = np.minimum.accumulate(new - places) + places
        return Beam(self.request, new, (*self.tokens, token), self.log_chance + log_chance)


# In nats, to add to each beam's score. -inf rules one out.
Worth = Callable[[Sequence[Beam]], Floats]


def _extensions(
    model: LanguageModel, beams: list[Beam], logits: torch.Tensor
) -> Iterator[tuple[int, Beam]]:
    """Each with the row that it comes from."""
    logs = logits.log_softmax(dim=1).cpu()
    for row, (beam, values, ids) in enumerate(zip(beams, *likely(logs), strict=True)):
        options = dict(zip(ids.tolist(), values.tolist(), strict=True))
        source, reached = beam.request.source, beam.reached
        for token in source[reached : reached + 1]:
            in_step = beam.tokens[-IN_STEP:] == source[:reached][-IN_STEP:]
            options[token] = max(logs[row, token].item(), -FOLLOWING if in_step else -np.inf)
        for token, log in options.items():
            if log > -np.inf:
                yield row, beam.then(token, log, ends_line(model, token))


@torch.inference_mode()
def search(
    model: LanguageModel, requests: Sequence[Request], worth: Worth, width: int
) -> list[Beam]:
    """The replies that ended within their limits, the best first."""
    beams = [Beam(it, np.arange(len(it.source) + 1)) for it in requests]
    rows = Rows(model, [it.prompt for it in requests])
    finished: dict[Beam, float] = {}
    best = dict.fromkeys(requests, -np.inf)
    while True:
        options = list(_extensions(model, beams, rows.logits))
        totals = worth([it for _, it in options]) + [it.score for _, it in options]
        going = defaultdict(list)
        for place in np.argsort(-totals, kind="stable"):
            row, beam = options[place]
            if totals[place] <= best[beam.request] - BEHIND:
                continue
            if beam.ended:
                finished[beam] = totals[place]
                best[beam.request] = max(best[beam.request], totals[place])
            elif len(beam.tokens) < beam.request.limit:
                going[beam.request].append((row, beam))
        if not (kept := [option for its in going.values() for option in its[:width]]):
            return sorted(finished, key=finished.__getitem__, reverse=True)
        beams = [beam for _, beam in kept]
        rows.keep([row for row, _ in kept])
        rows.read([[beam.tokens[-1]] for beam in beams])
