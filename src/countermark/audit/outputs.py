"""Text that the suspect wrote without being shown the drafts: collected outputs, and answers."""

from collections import Counter
from collections.abc import Iterable, Iterator
from operator import attrgetter
from pathlib import Path

import numpy as np

from countermark.audit.trial import Trial
from countermark.generation.rewriting import Draft
from countermark.text.canonical import views
from countermark.text.records import records, texts

# A prompt that shares so many words in a row with a piece quotes it.
QUOTED_WORDS = 6
# The ticket test remembers each window, so it stops here. The other reads on.
MAX_TICKETS = 500_000


class Outputs:
    """Counts which token the suspect wrote after each of the drafts' windows.

    An innocent suspect's text owes nothing to the key, so these counts are fair scores for a walk
    through the drafts in any fixed order.
    """

    def __init__(self, trial: Trial) -> None:
        self._trial, self._collection = trial, trial.collection
        windows = (
            self._collection.windows(np.array(draft.tokens), np.arange(1, len(draft.tokens)))
            for draft in self._collection.drafts
        )
        self._windows = np.unique(np.concatenate([*windows, np.zeros(1, np.uint64)]))
        self._counts: Counter[tuple[int, int]] = Counter()
        self._texts = self.tokens = 0

    def _encode(self, text: str) -> list[int]:
        return self._collection.encode(views(text.encode(errors="replace").decode())[0].text)

    def prompted(self, prompt: str) -> None:
        """Windows show as they stand, and also after a space, as in the middle of a reply."""
        for text in (prompt, f" {prompt}"):
            self._trial.show(self._encode(text))

    def add(self, text: str) -> None:
        ids = np.array(tokens := self._encode(text), np.int64)
        self._texts, self.tokens = self._texts + 1, self.tokens + len(ids)
        if (room := MAX_TICKETS - self._trial.tickets.count) > 0:
            self._trial.wrote(self._texts, tokens[: room + 1])
        windows = self._collection.windows(ids, np.arange(1, len(ids)))
        known = self._windows.take(self._windows.searchsorted(windows), mode="clip") == windows
        self._counts.update({*zip(windows[known].tolist(), ids[1:][known].tolist(), strict=True)})

    def compare(self, drafts: Iterable[Draft]) -> None:
        for draft in drafts:
            for step in filter(self._trial.claim, self._collection.steps(draft)):
                if any(counts := [self._counts[step.window, it] for it in step.candidates]):
                    self._trial.bet(draft.original, step, np.log2(np.add(counts, 1)))


def _phrases(text: str) -> set[tuple[str, ...]]:
    words = text.split()
    return set(zip(*(words[skip:] for skip in range(QUOTED_WORDS)), strict=False))


def _prompts(path: Path) -> Iterator[str]:
    rows = records([path], "prompt")
    return (row.text for row in rows if row.position is not None and not row.error)


def _weigh(trial: Trial, path: Path, field: str, left_out: list[Draft]) -> int:
    outputs = Outputs(trial)
    for prompt in _prompts(path):
        outputs.prompted(prompt)
    for draft in left_out:
        trial.show(draft.tokens)
    for text in texts([path], field):
        outputs.add(text)
    outputs.compare(trial.collection.drafts)
    return outputs.tokens


def read_outputs(trial: Trial, path: Path, field: str) -> Iterator[int]:
    """Yields the number of tokens read, once: a bet must wait for all the text."""
    drafts = trial.collection.drafts
    known = {phrase for it in drafts for phrase in _phrases(it.original) | _phrases(it.text)}
    quoted = {phrase for prompt in _prompts(path) for phrase in _phrases(prompt) & known}
    # A prompt cut from a published piece tells that its draft passed the checks, and so something
    # about the rest of that draft. Such pieces are left out whichever wording was quoted.
    by_original = [it for it in drafts if quoted & _phrases(it.original)]
    by_either = [it for it in drafts if quoted & (_phrases(it.original) | _phrases(it.text))]
    tokens = _weigh(trial, path, field, by_either)
    if len(by_either) > len(by_original):
        # A prompt may also match a draft by chance. Leaving that one out then takes back bets after
        # seeing their draws, so it must never help.
        _weigh(whole := Trial(trial.collection), path, field, by_original)
        trial.draws = max(trial.draws, whole.draws, key=attrgetter("log_p"))
        trial.tickets = max(trial.tickets, whole.tickets, key=attrgetter("log_p"))
    yield tokens
