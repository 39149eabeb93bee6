"""What an audit answers, in every mode. Each `log10_p` is corrected for all the tests made."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, Literal, Self

from countermark.audit.trial import Trial
from countermark.detection.result import Verdict, log10
from countermark.stats.corrections import best_of

Mode = Literal["open-weights", "text-only", "contamination", "rag"]
Access = Literal["weights", "queries", "outputs"]

# With fewer scored tokens than this, finding nothing says nothing.
FEWEST_TOKENS = 32
# Nor does it if a smaller share of the continuations than this were words that a draft could draw.
LEAST_MATCHED = 0.02

CLAIMS: dict[Mode, str] = {
    "open-weights": "whether the model was trained on the protected copy",
    "text-only": "whether the suspect's text echoes the protected copy",
    "contamination": "whether the model was trained on the protected benchmark",
    "rag": "whether the system's answers draw on the protected copy",
}
LIMITS: dict[Verdict, str] = {
    "marked": (
        "It does not prove who gave the suspect the text, or that doing so was wrong, or which "
        "documents were used. A copy, a teacher model, retrieval, or other text marked with the "
        "same key would show too."
    ),
    "not_found": (
        "It does not prove that the documents were not used. The originals, a small part, a "
        "rewording or light training can all go unseen."
    ),
    "too_short": "Too little could be scored to say anything.",
}


@dataclass(frozen=True)
class Outcome:
    """One test on one collection. `z` is approximate, and decides nothing.

    `unit` is what `tokens_scored` counts: a trigger mark scores whole answers.
    """

    name: str
    tokens_scored: int
    log10_p: float
    z: float
    unit: Literal["token", "answer"] = "token"


@dataclass(frozen=True)
class Finding:
    """One collection. `spent` counts queries where there were any, and otherwise tokens read."""

    folder: str
    key: str
    verdict: Verdict
    log10_p: float
    tokens_scored: int
    spent: int
    tests: tuple[Outcome, ...]

    @classmethod
    def of(
        cls, trial: Trial, folder: str, spent: int, access: Access, searches: int, alpha: float
    ) -> Self:
        names = ("whole-distribution", "top-token") if access == "weights" else ("draws", "tickets")
        tests = tuple(
            Outcome(name, bets.count, log10(best_of(searches).corrected(bets.log_p)), bets.z)
            for name, bets in zip(names, (trial.draws, trial.tickets), strict=True)
        )
        log10_p = min(test.log10_p for test in tests)
        scored = max(test.tokens_scored for test in tests)
        # A suspect that declines, or talks about the prompt, has not been tested.
        matched = trial.draws.count - trial.unmatched
        declined = matched < min(FEWEST_TOKENS, LEAST_MATCHED * trial.draws.count)
        nothing: Verdict = "too_short" if scored < FEWEST_TOKENS or declined else "not_found"
        verdict: Verdict = "marked" if log10_p < math.log10(alpha) else nothing
        return cls(folder, trial.collection.profile.name, verdict, log10_p, scored, spent, tests)


@dataclass(frozen=True)
class Audit:
    """`key` is that of the collection with the strongest evidence, if any was found.

    `unanswered` counts an endpoint's replies that had no text, by their cause.
    """

    verdict: Verdict
    key: str | None
    log10_p: float
    mode: Mode
    access: Access
    tokens_scored: int
    queries: int
    tested: str
    does_not_prove: str
    collections: tuple[Finding, ...]
    unanswered: dict[str, int]

    @classmethod
    def of(
        cls, findings: Sequence[Finding], mode: Mode, access: Access, unanswered: Mapping[str, int]
    ) -> Self:
        best = min(findings, key=lambda it: (it.log10_p, -it.tokens_scored))
        return cls(
            best.verdict,
            best.key if best.verdict == "marked" else None,
            best.log10_p,
            mode,
            access,
            sum(finding.tokens_scored for finding in findings),
            sum(finding.spent for finding in findings) if access == "queries" else 0,
            CLAIMS[mode],
            LIMITS[best.verdict],
            tuple(findings),
            dict(unanswered),
        )

    @property
    def marked(self) -> bool:
        return self.verdict == "marked"

    def to_dict(self) -> dict[str, Any]:
        """The object that `audit --json` prints."""
        return asdict(self)
