"""Search one token sequence for one key's mark: as a whole, in stretches, and over payloads."""

import math
from dataclasses import dataclass, field

import numpy as np

from countermark.kernels.arrays import Floats, Ints, Logits, Words
from countermark.schemes.payload import Payload
from countermark.schemes.tokens.base import telling
from countermark.schemes.tokens.keyed import KeyedScheme, Scored
from countermark.schemes.tokens.ring_error import log_error
from countermark.stats.stretches import (
    EDGE_DOUBT,
    MIN_TOKENS,
    SHORT_TOKENS,
    Run,
    log_prices,
    strong_runs,
    strongest_run,
)
from countermark.stats.tails import corrected, log_gamma_tail

# A payload is sought in overlapping windows of this many tokens.
WINDOW = 192

# The first row, the row after the last, and the best message between them.
_Window = tuple[int, int, int]


@dataclass(frozen=True)
class Stretch:
    """Rows `start` to `end` of the scored tokens, read as carrying `message`."""

    start: int
    end: int
    log_p: float
    message: int = field(repr=False)


@dataclass(frozen=True, repr=False)
class _Region:
    """The evidence for one message, from row `start` on."""

    message: int
    start: int
    log_ratios: Floats


class TokenSearch:
    """Its p-values are corrected for its own searches, and for `log_searches` made around it.

    `candidates` limits a payload search to those messages. `weights`, one for each token, must
    not depend on the key. `other_log_p`, from a test under another subkey, joins that of the whole
    by Fisher's method.
    """

    def __init__(
        self,
        keyed: KeyedScheme,
        tokens: Ints,
        log_searches: float = 0.0,
        *,
        candidates: Words | None = None,
        weights: Ints | None = None,
        other_log_p: float | None = None,
    ) -> None:
        self.keyed = keyed
        self.scored = keyed.scored(tokens)
        self._candidates = candidates
        count = len(self.scored)
        prices = log_prices(np.array([count]))[:, 0] + log_searches
        self._log_whole_tests, self._log_stretch_tests = map(float, prices)
        self._log_messages = 0.0
        if keyed.ring:
            self._log_messages = math.log(
                1 << keyed.ring.bits if candidates is None else len(candidates)
            )
        self._regions: list[_Region] = []
        self._windows: list[_Window] = []
        self.whole = self.best = Stretch(0, count, 0.0, 0)
        if count < MIN_TOKENS:
            return

        message = 0
        if keyed.ring:
            self._table, self._windows = self._read_windows()
            message = self._decode(self._table)
        scores = self._scores(self.scored, message)
        if weights is None:
            log_p = keyed.null.log_tail(count, float(scores.sum()))
        else:
            log_p = keyed.null.weighted_log_tail(scores, weights[self.scored.positions])
        if other_log_p is not None:
            log_p = log_gamma_tail(2, -log_p - other_log_p)
        log_p = corrected(log_p, self._log_whole_tests + self._log_messages)
        self.whole = self.best = Stretch(0, count, log_p, message)
        if count > SHORT_TOKENS:
            self._regions = [_Region(message, 0, self._ratios_of(self.scored, scores))]
            if keyed.ring:
                self._regions += self._other_payloads()
            for region in self._regions:
                strongest = self._stretch(region, strongest_run(region.log_ratios))
                if strongest.log_p < self.best.log_p:
                    self.best = strongest

    def stretches(self, log_alpha: float) -> list[Stretch]:
        """What passes the threshold. Stretches with different messages may overlap."""
        if self.best.log_p >= log_alpha:
            return []
        found = []
        for region in self._regions:
            runs = strong_runs(region.log_ratios, self._log_run_searches - log_alpha)
            inside = sum(region.log_ratios[start:end].sum() for start, end, _ in runs)
            throughout = runs and region.log_ratios.sum() - inside > -EDGE_DOUBT
            if throughout and region is self._regions[0] and self.whole.log_p < log_alpha:
                found.append(self.whole)
            else:
                found += [self._stretch(region, run) for run in runs]
        return found or [self.best]

    def is_whole(self, stretch: Stretch) -> bool:
        return stretch.end - stretch.start == len(self.scored)

    def log_choices(self, stretch: Stretch) -> float:
        """The correction for any further test of this stretch, which the same data selected."""
        ends = 1 if self.is_whole(stretch) else len(self.scored) / 2
        return self._log_tests(stretch) + self._log_messages + math.log(ends)

    def payload(self, stretch: Stretch) -> tuple[Payload, float] | None:
        """The stretch's best payload, and a bound on the chance that it is wrong."""
        ring = self.keyed.ring
        if ring is None:
            return None
        message, log_chance = self._read(stretch)
        if len(self.scored) > stretch.end - stretch.start > len(self.scored) / 2:
            # The whole text was a test of its own, which pays for no choice of edges.
            whole_message, whole_log_chance = self._read(self.whole)
            if whole_message == message:
                log_chance = min(log_chance, whole_log_chance)
        return ring.payload(message), math.exp(log_chance)

    def _read(self, stretch: Stretch) -> tuple[int, float]:
        scored = self.scored[stretch.start : stretch.end]
        table, message = self._table, self.whole.message
        if not self.is_whole(stretch):
            table = self.keyed.symbol_table(scored)
            message = self._decode(table)
        listed = None if self._candidates is None else len(self._candidates)
        return message, log_error(
            self.keyed, scored, table, message, listed=listed, log_searches=self._log_tests(stretch)
        )

    def _log_tests(self, stretch: Stretch) -> float:
        return self._log_whole_tests if self.is_whole(stretch) else self._log_stretch_tests

    @property
    def _log_run_searches(self) -> float:
        return self._log_stretch_tests + self._log_messages

    def _stretch(self, region: _Region, run: Run) -> Stretch:
        start, end, evidence = run
        log_p = corrected(-evidence, self._log_run_searches)
        return Stretch(region.start + start, region.start + end, log_p, region.message)

    def _scores(self, scored: Scored, message: int) -> Floats:
        return self.keyed.scheme.scores(self.keyed.tickets(scored, message))

    def _decode(self, table: Logits) -> int:
        assert self.keyed.ring
        return self.keyed.ring.best_message(table, self._candidates)

    def _log_ratios(self, start: int, end: int, message: int) -> Floats:
        scored = self.scored[start:end]
        return self._ratios_of(scored, self._scores(scored, message))

    def _ratios_of(self, scored: Scored, scores: Floats) -> Floats:
        return self.keyed.null.sharpened_log_ratios(scores, telling(scored.tokens))

    def _read_windows(self) -> tuple[Logits, list[_Window]]:
        """The whole text's table too. Tables add up, so each token's tickets are drawn once."""
        count, step = len(self.scored), WINDOW // 2
        if count <= WINDOW + WINDOW // 4:
            return self.keyed.symbol_table(self.scored), []
        earlier = self.keyed.symbol_table(self.scored[:step])
        whole, windows = earlier.copy(), []
        for middle in range(step, count, step):
            later = self.keyed.symbol_table(self.scored[middle : middle + step])
            whole += later
            earlier += later
            windows.append((middle - step, middle + step, self._decode(earlier)))
            earlier = later
        return whole, windows

    def _read_sides(self) -> list[_Window]:
        """A text too short for windows has room for a second payload only beside a first."""
        start, end, evidence = strongest_run(self._regions[0].log_ratios)
        sides = [(0, start), (end, len(self.scored))] if evidence > self._log_messages else []
        return [
            (start, end, self._decode(self.keyed.symbol_table(self.scored[start:end])))
            for start, end in sides
            if end - start > WINDOW // 4
        ]

    def _other_payloads(self) -> list[_Region]:
        """A passage's payload drowns in a long text, but stands out in a window around it.

        Each message is followed only as far as it holds, which keeps the time linear.
        """
        extents: list[list[int]] = []
        for start, end, message in self._windows or self._read_sides():
            followed = extents[-1] if extents and extents[-1][2] > start else None
            found, of_whole, of_followed = (
                strongest_run(self._log_ratios(start, end, candidate))[2]
                for candidate in (message, self.whole.message, followed[0] if followed else 0)
            )
            near_miss = max(of_whole, of_followed) + self._log_messages / 3
            if found > max(self._log_messages + 6, near_miss):
                extents.append([message, max(0, start - WINDOW // 2), end + WINDOW // 2])
            elif followed and of_followed > self._log_messages / 2:
                followed[2] = end + WINDOW // 2
        return [
            _Region(message, start, self._log_ratios(start, end, message))
            for message, start, end in extents
        ]
