"""Text that the suspect wrote without being shown the drafts: collected outputs, and answers."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator

import numpy as np

from countermark.audit.exchanges import Exchange
from countermark.audit.quotations import Quotations
from countermark.audit.trial import Trial
from countermark.editing.reword_sample import Draft
from countermark.errors import CountermarkError
from countermark.text.normalize import views

# Given a draft's number and a token that it drew: whether a prompt may have given that away.
Doubt = Callable[[int, int], bool]

# The ticket test remembers each window, so it stops here. The other reads on.
MAX_TICKETS = 500_000


class Outputs:
    """Counts which token the suspect wrote after each of the drafts' windows.

    An innocent suspect's text owes nothing to the key, so these counts are fair scores for a walk
    through the drafts in any fixed order.
    """

    def __init__(self, trial: Trial) -> None:
        self._trial, self._collection = trial, trial.collection
        drafts = self._collection.drafts
        rows = [np.array(draft.tokens, np.int64) for draft in drafts]
        windows = [self._collection.windows(row, np.arange(1, len(row))) for row in rows]
        numbers = np.repeat(np.arange(len(drafts)), list(map(len, windows)))
        # Only a window's first step is bet on: this is its draft's number, and the token drawn.
        self._windows, firsts = np.unique(np.concatenate(windows), return_index=True)
        self._numbers, self._drawn = (
            numbers[firsts],
            np.concatenate([it[1:] for it in rows])[firsts],
        )
        self._counts: Counter[tuple[int, int]] = Counter()
        self._texts = self.tokens = 0

    def _encode(self, text: str) -> list[int]:
        return self._collection.encode(views(text.encode(errors="replace").decode())[0].text)

    def _matches(self, tokens: list[int]) -> set[tuple[int, int]]:
        """Each window of the drafts that these tokens have, by its index, with the next token."""
        ids = np.array(tokens, np.int64)
        windows = self._collection.windows(ids, np.arange(1, len(ids)))
        places = self._windows.searchsorted(windows)
        known = places < len(self._windows)
        known[known] = self._windows[places[known]] == windows[known]
        return {*zip(places[known].tolist(), ids[1:][known].tolist(), strict=True)}

    def _forms(self, prompt: str) -> Iterator[list[int]]:
        """Windows show as they stand, and also after a space, as in the middle of a reply."""
        return map(self._encode, (prompt, f" {prompt}"))

    def prompted(self, prompt: str) -> None:
        """Leave the windows of a prompt unscored. The prompt must owe nothing to the key."""
        for tokens in self._forms(prompt):
            self._trial.show(tokens)

    def drawn_in(self, prompt: str) -> set[tuple[int, int]]:
        """The draws that a prompt shows with their windows, as a draft's number and a token."""
        matches = (match for tokens in self._forms(prompt) for match in self._matches(tokens))
        return {(int(self._numbers[at]), it) for at, it in matches if it == self._drawn[at]}

    def add(self, text: str, doubt: Doubt | None = None, *, tickets: bool = True) -> None:
        """Count a text. A token in `doubt` counts only where it differs from the one drawn."""
        tokens = self._encode(text)
        self._texts, self.tokens = self._texts + 1, self.tokens + len(tokens)
        if tickets and (room := MAX_TICKETS - self._trial.tickets.count) > 0:
            self._trial.wrote(self._texts, tokens[: room + 1])
        for place, token in self._matches(tokens):
            if not (doubt and token == self._drawn[place] and doubt(self._numbers[place], token)):
                self._counts[int(self._windows[place]), token] += 1

    def compare(self, drafts: Iterable[Draft]) -> None:
        for draft in drafts:
            for step in filter(self._trial.claim, self._collection.steps(draft)):
                if any(counts := [self._counts[step.window, it] for it in step.candidates]):
                    self._trial.bet(draft.original, step, np.log2(np.add(counts, 1)))


def _weigh(
    trial: Trial, exchanges: Callable[[], Iterator[Exchange]], clean: bool, doubt_unseen: bool
) -> int:
    """Place the bets, and return the number of tokens read.

    A bet's payoff rises with the count of the token drawn, and falls with the other counts. So
    dropping doubtful tokens from the first count alone gives at most what the replies that really
    owe nothing to the copy would give, whichever those are.
    """
    outputs, quotations = Outputs(trial), Quotations(trial.collection)
    # A suspect may remember earlier rows, so what one prompt plainly quotes is in doubt for all.
    quoted: set[int] = set()
    shown: set[tuple[int, int]] = set()
    touched = doubt_unseen
    for exchange in exchanges():
        if exchange.prompt:
            quoted |= quotations.quoted_at_length(exchange.prompt)
            shown |= outputs.drawn_in(exchange.prompt)
            touched = touched or bool(quoted) or not (clean or quotations.avoids(exchange.prompt))
    for exchange in exchanges():
        unseen = doubt_unseen and not exchange.seen
        hinted = None if clean else quotations.hinted_by(exchange.prompt)

        def doubt(
            draft: int, token: int, unseen: bool = unseen, own: Doubt | None = hinted
        ) -> bool:
            return (
                unseen
                or draft in quoted
                or (draft, token) in shown
                or bool(own and own(draft, token))
            )

        # The ticket test has no such bound, so it runs only if no prompt may draw on the copy.
        outputs.add(exchange.output, doubt, tickets=not (touched or shown))
    outputs.compare(trial.collection.drafts)
    return outputs.tokens


def read_outputs(
    trial: Trial, exchanges: Callable[[], Iterator[Exchange]], clean: bool, log_threshold: float
) -> Iterator[int]:
    """Yields the number of tokens read, once: a bet must wait for all the text.

    `clean` is the user's word that no prompt drew on the copy. Without it, an output whose prompt
    is not in the file gives no evidence, and a finding that would rest on those is an error.
    """
    tokens = _weigh(trial, exchanges, clean, doubt_unseen=False)
    unseen = None if clean else next((it for it in exchanges() if not it.seen), None)
    if unseen:
        _weigh(strict := Trial(trial.collection), exchanges, clean, doubt_unseen=True)
        if trial.log_p < log_threshold <= strict.log_p:
            raise CountermarkError(
                f"{unseen.place} has no prompt, and a suspect that only repeats its prompts would "
                "match the copy as these outputs do: add the prompts, name their field with "
                "--prompt-field, or declare with --clean-prompts that none drew on the copy"
            )
        trial.draws.log_p = max(trial.draws.log_p, strict.draws.log_p)
        trial.tickets.log_p = 0.0
    yield tokens
