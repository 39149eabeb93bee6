"""The two tests that every audit runs, and the ledger that keeps their bets fair.

The drafts depend on the key, and what a suspect does depends on the drafts that it is shown. A bet
on a window is fair only while nothing so far has depended on that window's tickets.
"""

from collections.abc import Hashable, Sequence

import numpy as np

from countermark.audit.collection import Collection, Step
from countermark.kernels.arrays import Floats, Ints, Words
from countermark.kernels.prf import contexts_at, ticket_names
from countermark.stats.martingales import Bets

# For scores of about 1, and for tickets' scores in standard deviations.
DRAW_TILTS = np.geomspace(1 / 8, 4, 6)
TICKET_TILTS = 2.0 ** np.arange(-6, 0)


class Trial:
    """`draws` bets that, among the tokens that a step could have drawn, the suspect favours the
    one that it did draw. `tickets` bets that the suspect's own tokens hold high tickets.
    """

    def __init__(self, collection: Collection) -> None:
        self.collection, self._keyed = collection, collection.keyed
        self.draws = Bets(DRAW_TILTS)
        values, chances = self._keyed.null.bins
        deviation = np.sqrt(chances @ (values - chances @ values) ** 2)
        self.tickets = Bets(TICKET_TILTS / deviation)
        # Steps that were bet on although no reply was one of their candidates.
        self.unmatched = 0
        self._drawn_windows: set[int] = set()
        self._shown_seeds: set[int] = set()
        self._scored: set[int] = set()

    @property
    def log_p(self) -> float:
        """The better test's, not yet corrected for there being two."""
        return min(self.draws.log_p, self.tickets.log_p)

    def claim(self, step: Step) -> bool:
        """Whether the step's window is new. Every step must be claimed before its token is used."""
        new = step.window not in self._drawn_windows
        self._drawn_windows.add(step.window)
        return new

    def bet(self, draft: Hashable, step: Step, scores: Floats) -> None:
        """On a step that was new, with a score for each candidate."""
        if len(scores) > 1:
            self.draws.add(draft, step.chances, scores, np.array([step.drawn]))

    def show(self, tokens: Sequence[int], first: int = 0) -> None:
        """The suspect has seen these tokens, from `first` on, so their windows are spent."""
        ids, positions = np.array(tokens, np.int64), np.arange(first, len(tokens))
        self._drawn_windows.update(self.collection.windows(ids, positions).tolist())
        self._shown_seeds.update(self._seeds(ids, positions).ravel().tolist())

    def wrote(self, text: Hashable, tokens: Sequence[int], first: int = 1) -> None:
        """The suspect chose these tokens from `first` on."""
        keyed = self._keyed
        ids, positions = np.array(tokens, np.int64), np.arange(first, len(tokens))
        seeds = keyed.scheme.deciding_seeds(self._seeds(ids, positions), ids[positions])
        # Green lists have windows that share seeds, so a ticket too can come twice.
        names = np.column_stack(
            (self.collection.windows(ids, positions), ticket_names(seeds, ids[positions]))
        )
        new = []
        for place, (row, named) in enumerate(zip(seeds.tolist(), names.tolist(), strict=True)):
            if self._shown_seeds.isdisjoint(row) and self._scored.isdisjoint(named):
                self._scored.update(named)
                new.append(place)
        if new:
            tickets = keyed.scheme.tickets(seeds[new], ids[positions[new]], np.zeros(len(new), int))
            values, chances = keyed.null.bins
            outcomes = values.searchsorted(keyed.null.binned(keyed.scheme.scores(tickets)))
            self.tickets.add(text, chances, values.astype(np.float64), outcomes)

    def _seeds(self, tokens: Ints, positions: Ints) -> Words:
        return self._keyed.seeds(contexts_at(tokens, positions, self._keyed.scheme.width))
