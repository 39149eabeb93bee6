"""The audit of text that a suspect wrote without being shown the drafts: its logs, or its answers.

`OutputCounts` counts what it wrote after each context of the drafts. A suspect that was given the
copy in a prompt repeats it without any training, so `Quotations` finds what each prompt may have
given away, and `read_outputs` keeps that out of the evidence.
"""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from typing import Self

import numpy as np

from countermark.audit.collection import Collection
from countermark.audit.evidence import RewordingEvidence
from countermark.audit.exchanges import Exchange
from countermark.editing.reword_sample import Draft
from countermark.errors import InputError
from countermark.kernels.arrays import Ints, Words
from countermark.text.normalize import views

# A prompt that shares this number of consecutive words with a piece surely quotes it.
QUOTED_WORDS = 6
# A word is rare if no more pieces than this have it.
RARE_IN_PIECES = 3

# Chinese and Japanese have no spaces, so each of their characters counts as a word.
_WORD = re.compile(r"[\u2e80-\u9fff]|[^\W_\u2e80-\u9fff]+")

NGram = tuple[str, ...]


def _normalized(text: str) -> str:
    return views(text.encode(errors="replace").decode())[0].text


def _words(text: str) -> list[str]:
    return _WORD.findall(unicodedata.normalize("NFKC", _normalized(text)).casefold())


def _ngrams(words: list[str], length: int) -> set[NGram]:
    return set(zip(*(words[skip:] for skip in range(length)), strict=False))


def _short_ngrams(words: list[str]) -> set[NGram]:
    return _ngrams(words, 1) | _ngrams(words, 2)


@dataclass(frozen=True)
class Quotations:
    """An index of the pieces that a prompt may have been taken from.

    `long` maps n-grams of `QUOTED_WORDS` words, and `short` maps word pairs and rare words, to
    pieces' numbers in `collection.drafts`. A match only takes evidence away, so matching is
    generous: it ignores case, punctuation and spacing, and covers a piece's original as well as its
    draft.
    """

    spelling: Callable[[int], str]
    long: dict[NGram, list[int]]
    short: dict[NGram, set[int]]
    # Each draft's first and last word.
    edges: list[set[str]]

    @classmethod
    def index(cls, collection: Collection) -> Self:
        long: dict[NGram, list[int]] = defaultdict(list)
        short: dict[NGram, set[int]] = defaultdict(set)
        for number, draft in enumerate(collection.drafts):
            for words in map(_words, (draft.original, draft.text)):
                for ngram in _ngrams(words, QUOTED_WORDS):
                    long[ngram].append(number)
                for ngram in _short_ngrams(words):
                    short[ngram].add(number)
        distinctive = {
            it: own for it, own in short.items() if len(it) > 1 or len(own) <= RARE_IN_PIECES
        }
        drafts = (_words(draft.text) for draft in collection.drafts)
        edges = [{*words[:1], *words[-1:]} for words in drafts]
        return cls(collection.spelling, long, distinctive, edges)

    def quoted_at_length(self, prompt: str) -> set[int]:
        """The pieces that share `QUOTED_WORDS` words in a row with the prompt."""
        ngrams = _ngrams(_words(prompt), QUOTED_WORDS)
        return {number for ngram in ngrams for number in self.long.get(ngram, ())}

    def avoids(self, prompt: str) -> bool:
        """Whether the prompt shares no two words in a row, and no rare word, with any piece."""
        return self.short.keys().isdisjoint(_short_ngrams(_words(prompt)))

    def hinted_by(self, prompt: str) -> Callable[[int, int], bool]:
        """A test of whether the prompt may give away a token that a piece's draft drew.

        It may if it has the token itself, or two words in a row or a rare word of the piece.
        """
        words = _words(prompt)
        shared = [self.short[ngram] for ngram in _short_ngrams(words) if ngram in self.short]
        spaced = " " + " ".join(words)
        touches = cache(lambda number: any(number in pieces for pieces in shared))

        def hints(number: int, token: int) -> bool:
            spelling = self.spelling(token)
            if own := " ".join(_words(spelling)):
                return touches(number) or " " * spelling[0].isspace() + own in spaced
            return touches(number) or (bool(prompt) and spelling.strip() in prompt)

        return hints


class Fragments:
    """The words of each piece that the prompts give away between them, a few words at a time.

    A suspect may remember earlier rows. A word is given away if any prompt has it beside its
    neighbour in the piece, or alone on a line. A piece's first and last words may be cut from their
    only neighbour, so any mention counts. That covers fragments of any length, in any order.
    """

    def __init__(self, quotations: Quotations) -> None:
        self._quotations = quotations
        self._pairs: set[NGram] = set()
        self._paired: dict[int, set[str]] = defaultdict(set)
        self._words: set[str] = set()
        self._lone: set[str] = set()
        self._signs: set[str] = set()

    def add(self, prompt: str) -> None:
        index, words = self._quotations.short, _words(prompt)
        self._words.update(words)
        for pair in _ngrams(words, 2) - self._pairs:
            if pair in index:
                self._pairs.add(pair)
                for number in index[pair]:
                    self._paired[number].update(pair)
        for line in prompt.splitlines():
            if len(line.split(maxsplit=1)) == 1:
                self._lone.update(_words(line))
        self._signs.update(prompt)

    def doubt(self) -> Callable[[int, int], bool]:
        """A test of whether a token that a piece's draft drew is part of a word given away."""
        lone = " " + " ".join(self._lone)

        @cache
        def is_given(number: int, token: int) -> bool:
            spelling = self._quotations.spelling(token)
            paired = self._paired[number] | (self._quotations.edges[number] & self._words)
            if not (own := _words(spelling)):
                return bool(paired) and self._signs.issuperset(spelling.strip())
            start = " " * spelling[0].isspace() + own[0]
            return start in lone or start in " " + " ".join(paired)

        return is_given


# Counting the suspect's tokens.

# Given a draft's number and a token that it drew: whether a prompt may have given that away.
Doubt = Callable[[int, int], bool]

# The tickets test remembers each context, so it stops after this number. The draws test reads on.
MAX_TICKETS = 500_000


def _first_steps(collection: Collection) -> tuple[Words, Ints, Ints]:
    """The drafts' sorted context ids, and at each one's first use the draft's number and token."""
    rows = [np.array(draft.tokens, np.int64) for draft in collection.drafts]
    contexts = [collection.context_ids(row, np.arange(1, len(row))) for row in rows]
    numbers = np.repeat(np.arange(len(rows)), list(map(len, contexts)))
    distinct, firsts = np.unique(np.concatenate(contexts), return_index=True)
    return distinct, numbers[firsts], np.concatenate([row[1:] for row in rows])[firsts]


class OutputCounts:
    """Counts which token the suspect wrote after each context of the drafts.

    An innocent suspect's text does not depend on the key, so the counts are valid scores for the
    draws test, with the drafts taken in any fixed order.
    """

    def __init__(self, evidence: RewordingEvidence) -> None:
        self._evidence, self._collection = evidence, evidence.collection
        self._context_ids, self._numbers, self._drawn = _first_steps(evidence.collection)
        self._counts: Counter[tuple[int, int]] = Counter()
        self._texts = self.tokens = 0

    def _encode(self, text: str) -> list[int]:
        return self._collection.encode(_normalized(text))

    def _matches(self, tokens: list[int]) -> set[tuple[int, int]]:
        """For each of the drafts' contexts in these tokens: its index, and the token after it."""
        ids = np.array(tokens, np.int64)
        context_ids = self._collection.context_ids(ids, np.arange(1, len(ids)))
        places = self._context_ids.searchsorted(context_ids)
        known = places < len(self._context_ids)
        known[known] = self._context_ids[places[known]] == context_ids[known]
        return {*zip(places[known].tolist(), ids[1:][known].tolist(), strict=True)}

    def _forms(self, prompt: str) -> Iterator[list[int]]:
        """A prompt's tokens as it stands, and after a space, as a reply would quote it."""
        return map(self._encode, (prompt, f" {prompt}"))

    def prompted(self, prompt: str) -> None:
        """Keep a prompt's contexts from being scored. The prompt must not depend on the key."""
        for tokens in self._forms(prompt):
            self._evidence.show(tokens)

    def drawn_in(self, prompt: str) -> set[tuple[int, int]]:
        """The drawn tokens that a prompt shows in their contexts, as (draft's number, token)."""
        matches = (match for tokens in self._forms(prompt) for match in self._matches(tokens))
        return {(int(self._numbers[at]), it) for at, it in matches if it == self._drawn[at]}

    def add(self, text: str, doubt: Doubt | None = None, *, tickets: bool = True) -> None:
        """Count a text. A token in `doubt` counts only where it differs from the one drawn."""
        tokens = self._encode(text)
        self._texts, self.tokens = self._texts + 1, self.tokens + len(tokens)
        if tickets and (room := MAX_TICKETS - self._evidence.tickets_test.count) > 0:
            self._evidence.score_tickets(self._texts, tokens[: room + 1])
        for place, token in self._matches(tokens):
            if not (doubt and token == self._drawn[place] and doubt(self._numbers[place], token)):
                self._counts[int(self._context_ids[place]), token] += 1

    def compare(self, drafts: Iterable[Draft]) -> None:
        """Add these drafts' steps to the draws test. A candidate's score is log2(1 + its count)."""
        for draft in drafts:
            for step in filter(self._evidence.claim, self._collection.steps(draft)):
                if any(counts := [self._counts[step.context, it] for it in step.candidates]):
                    self._evidence.score_draw(draft.original, step, np.log2(np.add(counts, 1)))


def _score_outputs(
    evidence: RewordingEvidence,
    exchanges: Callable[[], Iterator[Exchange]],
    clean: bool,
    doubt_unseen: bool,
) -> int:
    """Score every output, and return the number of tokens read.

    A step's e-value rises with the count of the drawn token, and falls with the other counts. So
    dropping doubtful tokens from the first count alone gives at most what the innocent outputs
    alone would give, whichever those are. With `doubt_unseen`, an output without a prompt is all
    doubtful.
    """
    outputs, quotations = OutputCounts(evidence), Quotations.index(evidence.collection)
    # A suspect may remember earlier rows, so what one prompt quotes is in doubt for all.
    quoted: set[int] = set()
    shown: set[tuple[int, int]] = set()
    fragments, touched = Fragments(quotations), doubt_unseen
    for exchange in exchanges():
        if doubt_unseen and not exchange.seen:
            # Its hidden prompt may have held whatever its output quotes.
            quoted |= quotations.quoted_at_length(exchange.output)
        if exchange.prompt:
            quoted |= quotations.quoted_at_length(exchange.prompt)
            shown |= outputs.drawn_in(exchange.prompt)
            touched = touched or bool(quoted) or not (clean or quotations.avoids(exchange.prompt))
            if not clean:
                fragments.add(exchange.prompt)
    in_fragments = fragments.doubt()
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
                or in_fragments(draft, token)
                or bool(own and own(draft, token))
            )

        # The tickets test has no such bound, so it runs only if no prompt may draw on the copy.
        outputs.add(exchange.output, doubt, tickets=not (touched or shown))
    outputs.compare(evidence.collection.drafts)
    return outputs.tokens


def read_outputs(
    evidence: RewordingEvidence,
    exchanges: Callable[[], Iterator[Exchange]],
    clean: bool,
    log_threshold: float,
) -> Iterator[int]:
    """Score a file of outputs. Yields the number of tokens read, once: scores need all the text.

    `clean` is the user's word that no prompt drew on the copy. Without it, an output whose prompt
    is not in the file gives no evidence, and it is an error if only such outputs would take the log
    p-value below `log_threshold`.
    """
    tokens = _score_outputs(evidence, exchanges, clean, doubt_unseen=False)
    unseen = None if clean else next((it for it in exchanges() if not it.seen), None)
    if unseen:
        _score_outputs(
            strict := RewordingEvidence(evidence.collection), exchanges, clean, doubt_unseen=True
        )
        if evidence.log_p < log_threshold <= strict.log_p:
            raise InputError(
                f"{unseen.place} has no prompt, or only a part or a placeholder, and a suspect "
                "that only repeats its prompts would match the copy as these outputs do: add the "
                "prompts, name their field with --prompt-field, or declare with --clean-prompts "
                "that none drew on the copy"
            )
        evidence.draws_test.log_p = max(evidence.draws_test.log_p, strict.draws_test.log_p)
        evidence.tickets_test.log_p = 0.0
    yield tokens
