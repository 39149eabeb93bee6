"""Search one token sequence for one key's mark: as a whole, in stretches, and over payloads."""

import math
from dataclasses import dataclass, field

from countermark.kernels.arrays import Floats, Ints, Words
from countermark.schemes.payload import Payload
from countermark.schemes.tokens.keyed import KeyedScheme, Scored
from countermark.stats.stretches import Run, strong_runs, strongest_run
from countermark.stats.tails import corrected

# With fewer scored tokens, no test is made.
MIN_TOKENS = 8
# Up to here a text is tested only as a whole, which spares short posts the price of a search.
SHORT_TOKENS = 64
# A payload is sought in overlapping windows of this many tokens.
WINDOW = 192
# A text counts as marked throughout unless its edges speak against that by this much.
EDGE_DOUBT = 6.0


@dataclass(frozen=True)
class Stretch:
    """Rows `start` to `end` of the scored tokens, read as carrying `message`."""

    start: int
    end: int
    log_p: float
    message: int = field(repr=False)


class TokenSearch:
    """Its p-values are corrected for its own searches, and for `log_searches` made around it.

    `candidates` limits a payload search to those messages. `weights`, one for each token, must
    not depend on the key.
    """

    def __init__(
        self,
        keyed: KeyedScheme,
        tokens: Ints,
        log_searches: float = 0.0,
        *,
        candidates: Words | None = None,
        weights: Ints | None = None,
    ) -> None:
        self.keyed = keyed
        self.scored = keyed.scored(tokens)
        self._candidates = candidates
        count = len(self.scored)
        self._log_tests = log_searches + (math.log(2) if count > SHORT_TOKENS else 0.0)
        self._log_messages = 0.0
        if keyed.ring:
            self._log_messages = math.log(self._message_count)
        self._log_ratios: dict[int, Floats] = {}
        self.whole = self.best = Stretch(0, count, 0.0, 0)
        if count < MIN_TOKENS:
            return

        message = self._decode(self.scored)
        scores = self._scores(self.scored, message)
        if weights is None:
            log_p = keyed.null.log_tail(count, float(scores.sum()))
        else:
            log_p = keyed.null.weighted_log_tail(scores, weights[self.scored.positions])
        log_p = corrected(log_p, self._log_tests + self._log_messages)
        self.whole = self.best = Stretch(0, count, log_p, message)
        if count > SHORT_TOKENS:
            self._log_ratios[message] = keyed.null.log_ratios(scores)
            self._add_window_messages()
            for message, log_ratios in self._log_ratios.items():
                strongest = self._stretch(strongest_run(log_ratios), message)
                if strongest.log_p < self.best.log_p:
                    self.best = strongest

    def stretches(self, log_alpha: float) -> list[Stretch]:
        """What passes the threshold. Stretches with different messages may overlap."""
        if self.best.log_p >= log_alpha:
            return []
        found = []
        for message, log_ratios in self._log_ratios.items():
            runs = strong_runs(log_ratios, self._log_run_searches - log_alpha)
            if runs and message == self.whole.message and self.whole.log_p < log_alpha:
                unmarked = log_ratios.sum() - sum(log_ratios[a:b].sum() for a, b, _ in runs)
                if unmarked > -EDGE_DOUBT:
                    found.append(Stretch(0, len(self.scored), self.best.log_p, message))
                    continue
            found += [self._stretch(run, message) for run in runs]
        return found or [self.best]

    def is_whole(self, stretch: Stretch) -> bool:
        return stretch.end - stretch.start == len(self.scored)

    def log_choices(self, stretch: Stretch) -> float:
        """The correction for any further test of this stretch, which the same data selected."""
        intervals = 1 if self.is_whole(stretch) else len(self.scored) ** 2 / 2
        return self._log_tests + self._log_messages + math.log(intervals)

    def payload(self, stretch: Stretch) -> tuple[Payload, float] | None:
        """The stretch's best payload, and a bound on the chance that it is wrong."""
        ring = self.keyed.ring
        if ring is None:
            return None
        table = self.keyed.symbol_table(self.scored[stretch.start : stretch.end])
        message = ring.best_message(table, self._candidates)
        evidence = table[range(len(table)), ring.symbols(message)].astype(float)
        starts = 1 if self.is_whole(stretch) else len(self.scored)
        log_error = ring.log_error(evidence, self._message_count)
        return ring.payload(message), math.exp(
            corrected(log_error, self._log_tests + math.log(starts))
        )

    @property
    def _message_count(self) -> int:
        assert self.keyed.ring
        return 1 << self.keyed.ring.bits if self._candidates is None else len(self._candidates)

    @property
    def _log_run_searches(self) -> float:
        return self._log_tests + self._log_messages + math.log(len(self.scored))

    def _stretch(self, run: Run, message: int) -> Stretch:
        start, end, total = run
        return Stretch(start, end, corrected(-total, self._log_run_searches), message)

    def _scores(self, scored: Scored, message: int) -> Floats:
        return self.keyed.scheme.scores(self.keyed.tickets(scored, message))

    def _decode(self, scored: Scored) -> int:
        ring = self.keyed.ring
        return ring.best_message(self.keyed.symbol_table(scored), self._candidates) if ring else 0

    def _add_window_messages(self) -> None:
        """A passage's payload drowns in a long text, but stands out in a window around it."""
        if not self.keyed.ring or len(self.scored) <= WINDOW + WINDOW // 4:
            return
        log_ratios = self.keyed.null.log_ratios
        for start in range(0, len(self.scored) - WINDOW // 2, WINDOW // 2):
            window = self.scored[start : start + WINDOW]
            message = self._decode(window)
            _, _, found = strongest_run(log_ratios(self._scores(window, message)))
            known = max(
                strongest_run(ratios[start : start + WINDOW])[2]
                for ratios in self._log_ratios.values()
            )
            # Following up only what beats both chance and a near miss keeps the time linear.
            if found > max(self._log_messages + 6, known + self._log_messages / 3):
                self._log_ratios[message] = log_ratios(self._scores(self.scored, message))
