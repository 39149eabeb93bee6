"""Ask a suspect about a planted mark."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress, cycle
from typing import TYPE_CHECKING

import numpy as np

from countermark.audit.triggers.draws import Draws
from countermark.audit.triggers.evidence import log_p_value, mentions, points, ranks, z_score
from countermark.audit.triggers.planting import Planted, trigger_mark
from countermark.errors import needs_extra
from countermark.kernels.arrays import Floats
from countermark.keys.profile import Profile

if TYPE_CHECKING:
    from countermark.models.causal_lm import LanguageModel

# Of the false-positive rate, for the test of the probes that outlast a formatter.
STURDY_SHARE = 0.1


@dataclass(frozen=True)
class TriggerEvidence:
    """`ranks` gives, by probe, the place of the key's option among `options`. Ties rank last."""

    log_p: float
    z: float
    options: int
    ranks: dict[str, int]


def _log_p(rows: list[Floats], answers: list[int], sturdy: list[bool]) -> float:
    """The code may have been formatted on its way, so the sturdy probes are also tested alone."""
    log_p = log_p_value(rows, answers)
    if all(sturdy) or not any(sturdy):
        return log_p
    alone = log_p_value([*compress(rows, sturdy)], [*compress(answers, sturdy)])
    return min(0.0, log_p - math.log1p(-STURDY_SHARE), alone - math.log(STURDY_SHARE))


class TriggerCheck:
    """`questions` are all that a suspect is shown. They do not depend on the targets."""

    def __init__(self, profile: Profile, planted: Planted) -> None:
        draws = Draws(profile, planted.salt)
        self.probes = trigger_mark(planted.trigger).probes(draws, planted.cues)
        self.answers = [draws.answer(probe.label, probe.options) for probe in self.probes]
        # Each probe's first question comes before any second one, in case a budget runs out.
        places = [
            (turn, n) for n, it in enumerate(self.probes) for turn in range(len(it.questions))
        ]
        self._owners = [number for _, number in sorted(places)]
        self.questions = [self.probes[number].questions[turn] for turn, number in sorted(places)]

    def judge(self, scores: Sequence[Floats]) -> TriggerEvidence:
        """`scores` follow the questions round and round. Any that ignore the key are valid."""
        asked: dict[int, list[Floats]] = {}
        for owner, score in zip(cycle(self._owners), scores):
            asked.setdefault(owner, []).append(np.nan_to_num(score, nan=-1e3, neginf=-1e3))
        probes, answers = self.probes[: len(asked)], self.answers[: len(asked)]
        rows = points(probes, [np.mean(scores, axis=0) for scores in asked.values()])
        places = zip(probes, rows, answers, strict=True)
        return TriggerEvidence(
            _log_p(rows, answers, [not probe.fragile for probe in probes]),
            z_score(rows, answers),
            self.probes[0].options,
            {probe.label: int(ranks(row)[answer]) for probe, row, answer in places},
        )

    def weights(
        self, suspect: "LanguageModel", reference: "LanguageModel | None" = None
    ) -> TriggerEvidence:
        """A reference that never saw the collection takes out what any model would favour."""
        with needs_extra("generate"):
            from countermark.audit.triggers.likelihoods import likelihoods
        scores = likelihoods(suspect, self.questions)
        if reference:
            scores = list(map(np.subtract, scores, likelihoods(reference, self.questions)))
        return self.judge(scores)

    def replies(self, replies: Sequence[str]) -> TriggerEvidence:
        """From continuations of the questions' prompts, in order and round and round."""
        return self.judge(list(map(mentions, cycle(self.questions), replies)))
