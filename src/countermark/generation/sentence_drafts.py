"""One reply under a sentence scheme: what is settled, and the drafts of its next sentence."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from countermark.schemes.sentences.base import ACCEPTED, counted_sentences

LAST_RESORT = -1.0
LONGEST_MARKER = len("######")

Decode = Callable[[Sequence[int]], str]


@dataclass(eq=False)
class Reply:
    """`last` is the latest sentence that counts, and `tokens[last_start:]` ends with it."""

    home: int
    prompt: list[int]
    seed: int
    tokens: list[int] = field(default_factory=list)
    log_probabilities: list[float] = field(default_factory=list)
    regions: list[int] = field(default_factory=list)
    last: str | None = None
    last_start: int = 0
    started: int = 0
    drawn: int = 0
    running: "list[Draft]" = field(default_factory=list)
    best: "Draft | None" = None
    done: bool = False

    @property
    def read(self) -> int:
        """How many tokens the model has read. It reads the last one anew for each draft."""
        return len(self.prompt) + len(self.tokens) - 1

    @property
    def has_accepted(self) -> bool:
        return self.best is not None and self.best.grade == ACCEPTED

    def consider(self, draft: "Draft") -> bool:
        """Whether this is the best so far. Ties go by number, so the batch makes no difference."""
        lead = (self.best.grade, -self.best.number) if self.best else (-math.inf, 1)
        if better := (draft.grade, -draft.number) > lead:
            self.best = draft
        cut = draft.number if draft.grade == ACCEPTED else math.inf
        self.running = [it for it in self.running if it is not draft and it.number < cut]
        return better

    def settle(self) -> None:
        best, self.best, self.started = self.best, None, 0
        self.done = best is None or best.ends
        if best:
            self.last, self.last_start = best.sentence, len(self.tokens)
            self.tokens += best.tokens
            self.log_probabilities += best.log_probabilities[: len(best.tokens)]
            self.regions.append(best.region)


@dataclass(eq=False)
class Draft:
    """Any sentences too short to count, and then one that counts, unless the reply `ends` first."""

    reply: Reply
    number: int
    seed: int
    tokens: list[int] = field(default_factory=list)
    log_probabilities: list[float] = field(default_factory=list)
    ends: bool = False
    sentence: str | None = None
    region: int = 0
    grade: float = -math.inf

    @property
    def latest(self) -> int:
        return (self.tokens or self.reply.tokens or self.reply.prompt)[-1]

    def close(self, decode: Decode) -> bool:
        """Whether the draft is over. A sentence is known to have ended once the next has begun."""
        reply = self.reply
        before = reply.tokens[reply.last_start :]
        text = decode(before + self.tokens)
        sentences = counted_sentences(text)
        if reply.last and [it.text for it in sentences[:1]] != [reply.last]:
            # It runs on from the sentence before, unless it is a list's marker, still unfinished.
            return self.ends or len(decode(self.tokens).strip()) > LONGEST_MARKER
        if not (new := sentences[bool(reply.last) :]):
            # Were any draft free to end the reply, replies would end many times too soon.
            if self.ends:
                self.grade = LAST_RESORT if self.number else ACCEPTED
            return self.ends
        end = new[0].end
        if not self.ends:
            if not text[end:].strip():
                return False
            while len((shorter := decode(before + self.tokens[:-1])).rstrip()) > end:
                self.tokens.pop()
            # A token that holds both the stop and the next sentence's start has to stay.
            if len(shorter) >= end:
                self.tokens.pop()
        self.sentence = new[0].text
        return True
