"""The audit of a trigger mark: does the suspect favour the targets that the key drew?

The suspect's answers give every option of every pair some points, without any use of the key. The
statistic is the sum of the targets' points. Under the null each target is uniform among its
options, independently, so the exact tail is a convolution: a randomisation test.
"""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain, compress, cycle
from pathlib import Path
from typing import TYPE_CHECKING, Self

import numpy as np
from pydantic import TypeAdapter

from countermark.audit.queries import CHAT_PROMPT, ResumableClient
from countermark.audit.records import Manifest, triggers_journal
from countermark.audit.report import AuditTest, CollectionResult
from countermark.audit.triggers.base import KeyedPrng, Question, TriggerPair
from countermark.audit.triggers.planting import Planted, trigger_mark
from countermark.detection.result import Verdict, log10
from countermark.errors import InputError, needs_extra
from countermark.kernels.arrays import Floats
from countermark.keys.profile import Profile
from countermark.stats.corrections import Bonferroni, best_of
from countermark.stats.nulls import log_lattice_tail

if TYPE_CHECKING:
    from countermark.models.causal_lm import LanguageModel

# Points are rounded to a lattice of this number of steps, so that the tail can be summed exactly.
STEPS = 64
_LEXEME = re.compile(r"\w+|\n|\S")


def mentions(question: Question, reply: str) -> Floats:
    """Each option's score: 1 if the reply shows it first, 1/2 if second and so on, else 0."""
    # Chat models often repeat the line that they were asked to complete.
    echo = question.prompt.rpartition("\n")[2].strip()
    said = _LEXEME.findall(reply.rpartition(echo)[2] if echo else reply)
    heads = ["".join(_LEXEME.findall(ending)[:1]) for ending in question.endings]
    shown = [lexeme for lexeme in dict.fromkeys(said) if lexeme in heads]
    return np.array([1 / (1 + shown.index(head)) if head in shown else 0.0 for head in heads])


def ranks(scores: Floats) -> Floats:
    """For each option, how many score as well or better."""
    return np.asarray((scores[None, :] >= scores[:, None]).sum(axis=1), np.float64)


def points(pairs: Sequence[TriggerPair], scores: Sequence[Floats]) -> list[Floats]:
    """For each pair, the points that each option would earn as the target.

    In a pair with no `family`, the options are nouns. Each earns -log(rank + rivals), where
    `rivals` counts the other pairs that ask the same questions.

    In a pair with one, they are equivalent spellings of code. Each earns weight * (score - habit),
    where habit is the suspect's general preference: its mean centred score over the family.
    """
    families = defaultdict(list)
    for pair, score in zip(pairs, scores, strict=True):
        families[pair.family].append(score - score.mean())
    habits = {name: np.mean(rows, axis=0) for name, rows in families.items() if name}
    return [
        pair.weight * (score - habits[pair.family])
        if pair.family
        else -np.log(ranks(score) + pair.rivals)
        for pair, score in zip(pairs, scores, strict=True)
    ]


def z_score(rows: Sequence[Floats], answers: Sequence[int]) -> float:
    excess = sum(row[answer] - row.mean() for row, answer in zip(rows, answers, strict=True))
    return float(excess / max(np.sqrt(sum(row.var() for row in rows)), 1e-9))


def log_p_value(rows: Sequence[Floats], answers: Sequence[int]) -> float:
    """The log probability that targets drawn afresh earn at least as many points as `answers`."""
    widest = max(float(np.ptp(row)) for row in rows) if rows else 0.0
    if widest < 1e-9:
        return 0.0
    distributions, total = [], 0
    for row, answer in zip(rows, answers, strict=True):
        steps = np.rint((row - row.min()) * STEPS / widest).astype(np.int64)
        values, counts = np.unique(steps, return_counts=True)
        distributions.append((values, counts / len(steps), 1))
        total += int(steps[answer])
    return float(log_lattice_tail(distributions, total))


# Questions, and the evidence in their answers.

# The share of the false-positive rate for the test of the pairs that survive a code formatter.
ROBUST_SHARE = 0.1


@dataclass(frozen=True)
class TriggerEvidence:
    """The test's result. `ranks` has each target's rank among its `options`, with ties last."""

    log_p: float
    z: float
    options: int
    ranks: dict[str, int]


def _log_p(rows: list[Floats], answers: list[int], robust: list[bool]) -> float:
    """The better of two tests: of all pairs, and of the `robust` ones that survive a formatter."""
    log_p = log_p_value(rows, answers)
    if all(robust) or not any(robust):
        return log_p
    alone = log_p_value([*compress(rows, robust)], [*compress(answers, robust)])
    return min(
        Bonferroni().share(1 - ROBUST_SHARE).corrected(log_p),
        Bonferroni().share(ROBUST_SHARE).corrected(alone),
    )


class TriggerCheck:
    """The test of one planted mark.

    `questions` are all that a suspect is shown, and do not depend on the targets, which are
    `answers`.
    """

    def __init__(self, profile: Profile, planted: Planted) -> None:
        prng = KeyedPrng(profile, planted.salt)
        self.pairs = trigger_mark(planted.trigger).pairs(prng, planted.cues)
        self.answers = [prng.answer(pair.label, pair.options) for pair in self.pairs]
        # Each pair's first question comes before any second one, in case a budget runs out.
        places = [(turn, n) for n, it in enumerate(self.pairs) for turn in range(len(it.questions))]
        self._pair_numbers = [number for _, number in sorted(places)]
        self.questions = [self.pairs[number].questions[turn] for turn, number in sorted(places)]

    def judge(self, scores: Sequence[Floats]) -> TriggerEvidence:
        """Test `scores`: an array over the options for each question, cycling through the
        questions.

        Any scores are valid that do not depend on the key.
        """
        asked: dict[int, list[Floats]] = {}
        for owner, score in zip(cycle(self._pair_numbers), scores):
            asked.setdefault(owner, []).append(np.nan_to_num(score, nan=-1e3, neginf=-1e3))
        pairs, answers = self.pairs[: len(asked)], self.answers[: len(asked)]
        rows = points(pairs, [np.mean(scores, axis=0) for scores in asked.values()])
        places = zip(pairs, rows, answers, strict=True)
        return TriggerEvidence(
            _log_p(rows, answers, [not pair.fragile for pair in pairs]),
            z_score(rows, answers),
            self.pairs[0].options,
            {pair.label: int(ranks(row)[answer]) for pair, row, answer in places},
        )

    def weights(
        self, suspect: "LanguageModel", reference: "LanguageModel | None" = None
    ) -> TriggerEvidence:
        """Test a model's log-likelihoods, less those of a reference that never saw the mark."""
        with needs_extra("generate"):
            from countermark.audit.triggers.likelihoods import likelihoods
        scores = likelihoods(suspect, self.questions)
        if reference:
            scores = list(map(np.subtract, scores, likelihoods(reference, self.questions)))
        return self.judge(scores)

    def replies(self, replies: Sequence[str]) -> TriggerEvidence:
        """Test continuations of the questions' prompts, cycling through the questions."""
        return self.judge(list(map(mentions, cycle(self.questions), replies)))


# The audit of a folder.

# A chat model may repeat the prompt before it goes on.
REPLY_TOKENS, CHAT_TOKENS = 4, 64
MAX_REPEATS = 32


@dataclass
class TriggerAudit:
    """The audit of one planted folder. Its questions are fixed in advance: it never stops early."""

    folder: Path
    profile: Profile
    trigger: str
    _check: TriggerCheck
    # The share of the questions that got any text in reply.
    _answered: float = 1.0

    @classmethod
    def open(cls, folder: Path, manifest: Manifest, keys: Iterable[Profile]) -> Self:
        profile = manifest.profile(folder, keys)
        records = list(triggers_journal(folder, profile))
        if not records:
            raise InputError(f"some of the records in {folder} are missing: restore them")
        if records[0]["format"] > Planted.format:
            raise InputError(f"{folder} was made by a newer Countermark: upgrade to use it")
        planted = TypeAdapter(Planted).validate_python(records[0])
        return cls(folder, profile, planted.trigger, TriggerCheck(profile, planted))

    def read(
        self, suspect: "LanguageModel", reference: "LanguageModel | None"
    ) -> tuple[TriggerEvidence, int]:
        """The evidence of open weights, and the number of questions. No budget applies."""
        return self._check.weights(suspect, reference), len(self._check.questions)

    def ask(self, client: ResumableClient, budget: int) -> tuple[TriggerEvidence, int]:
        """The evidence of a suspect's replies, and their number."""
        lead, room = (CHAT_PROMPT, CHAT_TOKENS) if client.chat else ("", REPLY_TOKENS)
        # Tokenizers join a space to the word after it.
        prompts = [lead + it.prompt.rstrip(" ") for it in self._check.questions[:budget]]
        replies = client.replies(prompts, min(budget // len(prompts), MAX_REPEATS), room)
        rounds = list(chain.from_iterable(zip(*replies, strict=True)))
        self._answered = sum(any(map(str.strip, its)) for its in replies) / len(replies)
        return self._check.replies(rounds), len(rounds)

    def result(
        self, evidence: TriggerEvidence, spent: int, folders: int, alpha: float
    ) -> CollectionResult:
        """The verdict after `spent` queries, corrected for the number of `folders` in the audit.

        It is `too_short` if even the best answers to these pairs could not reach `alpha`.
        """
        correction = best_of(folders)
        log10_p = log10(correction.corrected(evidence.log_p))
        pairs = len(evidence.ranks) * self._answered
        reachable = correction.corrected(-pairs * math.log(evidence.options)) < math.log(alpha)
        nothing: Verdict = "not_found" if reachable else "too_short"
        verdict: Verdict = "marked" if log10_p < math.log10(alpha) else nothing
        test = AuditTest(self.trigger, spent, log10_p, evidence.z, "answer")
        return CollectionResult(
            str(self.folder), self.profile.name, verdict, log10_p, spent, spent, (test,)
        )
