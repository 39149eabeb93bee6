"""The result of an audit, in every mode. Each `log10_p` is corrected for all the tests made."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, Literal, Self

from countermark.audit.evidence import RewordingEvidence
from countermark.detection.result import Verdict, log10
from countermark.stats.corrections import Bonferroni

Mode = Literal["open-weights", "text-only", "contamination", "rag"]
Access = Literal["weights", "queries", "outputs"]

# With fewer scored tokens than this, finding nothing says nothing.
FEWEST_TOKENS = 32
# The same holds if less than this share of the steps got a reply that was one of the candidates.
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
class AuditTest:
    """One test on one collection. `z` is approximate, and decides nothing.

    `unit` is what `tokens_scored` counts: a trigger mark scores whole answers.
    """

    name: str
    tokens_scored: int
    log10_p: float
    z: float
    unit: Literal["token", "answer"] = "token"


@dataclass(frozen=True)
class CollectionResult:
    """The verdict on one folder. `spent` counts queries if there were any, else tokens read."""

    folder: str
    key: str
    verdict: Verdict
    log10_p: float
    tokens_scored: int
    spent: int
    tests: tuple[AuditTest, ...]

    @classmethod
    def of(
        cls,
        evidence: RewordingEvidence,
        folder: str,
        spent: int,
        access: Access,
        correction: Bonferroni,
        alpha: float,
    ) -> Self:
        """The verdict on a reworded collection. `correction` covers every test of the audit."""
        names = ("whole-distribution", "top-token") if access == "weights" else ("draws", "tickets")
        tests = tuple(
            AuditTest(name, test.count, log10(correction.corrected(test.log_p)), test.z)
            for name, test in zip(names, (evidence.draws_test, evidence.tickets_test), strict=True)
        )
        log10_p = min(test.log10_p for test in tests)
        scored = max(test.tokens_scored for test in tests)
        # A suspect that declines, or talks about the prompt, has not been tested.
        matched = evidence.draws_test.count - evidence.unmatched
        declined = matched < min(FEWEST_TOKENS, LEAST_MATCHED * evidence.draws_test.count)
        nothing: Verdict = "too_short" if scored < FEWEST_TOKENS or declined else "not_found"
        verdict: Verdict = "marked" if log10_p < math.log10(alpha) else nothing
        return cls(folder, evidence.collection.profile.name, verdict, log10_p, scored, spent, tests)


@dataclass(frozen=True)
class Audit:
    """The verdict on a suspect: that of the collection with the strongest evidence.

    `key` is that collection's, if it was found. `unanswered` counts an endpoint's replies that had
    no text, by their cause.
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
    collections: tuple[CollectionResult, ...]
    unanswered: dict[str, int]

    @classmethod
    def of(
        cls,
        results: Sequence[CollectionResult],
        mode: Mode,
        access: Access,
        unanswered: Mapping[str, int],
    ) -> Self:
        best = min(results, key=lambda it: (it.log10_p, -it.tokens_scored))
        return cls(
            best.verdict,
            best.key if best.verdict == "marked" else None,
            best.log10_p,
            mode,
            access,
            sum(finding.tokens_scored for finding in results),
            sum(finding.spent for finding in results) if access == "queries" else 0,
            CLAIMS[mode],
            LIMITS[best.verdict],
            tuple(results),
            dict(unanswered),
        )

    @property
    def marked(self) -> bool:
        return self.verdict == "marked"

    def to_dict(self) -> dict[str, Any]:
        """The object that `audit --json` prints."""
        return asdict(self)
