"""Audit a folder that holds a trigger mark, for the same report as any other."""

import math
from collections.abc import Iterable
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

from pydantic import TypeAdapter

from countermark.audit.asking import Asker
from countermark.audit.continuations import CHAT_PROMPT
from countermark.audit.manifest import Manifest
from countermark.audit.report import Finding, Outcome
from countermark.audit.triggers.checking import TriggerCheck, TriggerEvidence
from countermark.audit.triggers.copying import triggers_journal
from countermark.audit.triggers.planting import Planted
from countermark.detection.result import Verdict, log10
from countermark.errors import CountermarkError
from countermark.keys.profile import Profile
from countermark.stats.corrections import best_of

if TYPE_CHECKING:
    from countermark.models.causal_lm import LanguageModel

# A chat model may repeat the prompt before it goes on.
REPLY_TOKENS, CHAT_TOKENS = 4, 64
MAX_REPEATS = 32


class Examination:
    """The questions are fixed before the first answer, so there is no early stop to allow for."""

    def __init__(self, folder: Path, manifest: Manifest, keys: Iterable[Profile]) -> None:
        self.folder, self.profile = folder, manifest.profile(folder, keys)
        records = list(triggers_journal(folder, self.profile))
        if not records:
            raise CountermarkError(f"some of the records in {folder} are missing: restore them")
        if records[0]["format"] > Planted.format:
            raise CountermarkError(f"{folder} was made by a newer Countermark: upgrade to use it")
        self._planted = TypeAdapter(Planted).validate_python(records[0])
        self._check = TriggerCheck(self.profile, self._planted)
        # The share of the questions that got any text in reply.
        self._answered = 1.0

    def read(
        self, suspect: "LanguageModel", reference: "LanguageModel | None"
    ) -> tuple[TriggerEvidence, int]:
        """With the number of questions. There are few, so no budget applies."""
        return self._check.weights(suspect, reference), len(self._check.questions)

    def ask(self, asker: Asker, budget: int) -> tuple[TriggerEvidence, int]:
        lead, room = (CHAT_PROMPT, CHAT_TOKENS) if asker.chat else ("", REPLY_TOKENS)
        # Tokenizers join a space to the word after it.
        prompts = [lead + it.prompt.rstrip(" ") for it in self._check.questions[:budget]]
        replies = asker.ask(prompts, min(budget // len(prompts), MAX_REPEATS), room)
        rounds = list(chain.from_iterable(zip(*replies, strict=True)))
        self._answered = sum(any(map(str.strip, its)) for its in replies) / len(replies)
        return self._check.replies(rounds), len(rounds)

    def finding(self, evidence: TriggerEvidence, spent: int, folders: int, alpha: float) -> Finding:
        log10_p = log10(best_of(folders).corrected(evidence.log_p))
        pairs = len(evidence.ranks) * self._answered
        reachable = pairs * math.log(evidence.options) > math.log(folders / alpha)
        nothing: Verdict = "not_found" if reachable else "too_short"
        verdict: Verdict = "marked" if log10_p < math.log10(alpha) else nothing
        test = Outcome(self._planted.trigger, spent, log10_p, evidence.z, "answer")
        return Finding(str(self.folder), self.profile.name, verdict, log10_p, spent, spent, (test,))
