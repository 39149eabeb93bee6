"""What a server must offer for its tokens to be marked: drafts, with each step's likely tokens."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from itertools import pairwise
from typing import ClassVar, NamedTuple

import numpy as np

from countermark.gateway.protocol import Json, Request
from countermark.gateway.upstream import Upstream
from countermark.keys.profile import Profile
from countermark.text.tokenizer import Tokenizer

LONGEST_DRAFT = 16
# How many more tokens are asked for when a draft ends within a character.
TO_END_A_CHARACTER = 6


def as_text(data: bytes) -> str | None:
    try:
        return data.decode()
    except UnicodeDecodeError:
        return None


class Vocabulary:
    """The `spelled` bytes of each token, and the `text` of those that the key may choose.

    That leaves out special tokens and parts of characters, which only the server can handle.
    """

    def __init__(self, tokenizer: Tokenizer) -> None:
        spelling = tokenizer.spelling
        tokens = np.arange(spelling.size)
        data, bounds = spelling.spelled(tokens, np.arange(len(tokens) + 1))
        letters, special = data.tobytes(), set(spelling.added.tolist())
        self.spelled = [letters[start:end] for start, end in pairwise(bounds.tolist())]
        self.text = {
            token: text
            for token, spelled in enumerate(self.spelled)
            if token not in special and (text := as_text(spelled)) and "\ufffd" not in text
        }
        # Of two tokens with one text, the earlier is a fallback for a single byte.
        self.ids = {text: token for token, text in self.text.items()}


class Step(NamedTuple):
    """One step of a draft: the server's own draw, and the `candidates` that the key may choose.

    The draw is one token, or the few that make up a character. `candidates` gives tokens weights in
    proportion to their probabilities under the server's sampler.
    """

    tokens: list[int]
    text: str
    candidates: dict[int, float]


class Draft(NamedTuple):
    """A server's continuation. `ended` says that an end token follows its steps.

    `unfinished` says that more follows them, which ends within a character. `seconds` is the time
    that the model took, without the round trip.
    """

    steps: list[Step]
    ended: bool
    unfinished: bool
    prompt_tokens: int
    seconds: float


@dataclass(repr=False)
class Continuation:
    """One reply in progress: its `prompt`, the sampler's `settings`, and what has been written."""

    model: str
    prompt: str
    settings: Json
    greedy: bool
    stops: list[str]
    slot: int = 0
    prompt_ids: list[int] | None = None
    tokens: list[int] = field(default_factory=list)
    text: str = ""


class ContextFullError(Exception):
    """The reply has reached the end of the server's context."""


class DraftLength:
    """Chooses how many tokens to ask for at once, from running means of what requests cost.

    A draft is kept up to the first step at which the key chooses another token. If each step agrees
    with probability a, k tokens cost a round trip and k steps, and yield 1 + a + … + a^(k-1).
    """

    def __init__(self) -> None:
        self._round_trip, self._step, self._agreement = 0.0, 0.01, 0.5

    def note_cost(self, seconds: float, model_seconds: float, tokens: int) -> None:
        self._round_trip += 0.1 * (max(seconds - model_seconds, 0) - self._round_trip)
        self._step += 0.1 * (model_seconds / tokens - self._step)

    def note_step(self, *, agreed: bool) -> None:
        self._agreement += 0.02 * (agreed - self._agreement)

    def best(self) -> int:
        kept = 1.0
        for length in range(1, LONGEST_DRAFT):
            gain = self._agreement**length
            if self._step * kept >= gain * (self._round_trip + length * self._step):
                return length
            kept += gain
        return LONGEST_DRAFT


class Drafter(ABC):
    """One kind of server that lists likely tokens and continues a reply.

    It writes `slots` replies at once, and others wait. If more took turns, each request would drive
    another reply out of the server's prompt cache.
    """

    name: ClassVar[str]
    # Where its chat API puts a model's reasoning.
    reasoning_field: ClassVar[str]

    def __init__(self, upstream: Upstream, profile: Profile, slots: int) -> None:
        assert profile.tokenizer
        self.upstream, self.profile, self.tokenizer = upstream, profile, profile.tokenizer
        self.vocabulary, self.length = Vocabulary(profile.tokenizer), DraftLength()
        # Each free slot, with the length and hash of its last prompt. The longest unused is first.
        self._free = dict.fromkeys(range(slots), (0, 0))
        self._turns = asyncio.Semaphore(slots)

    @asynccontextmanager
    async def slot_for(self, prompt: str) -> AsyncIterator[int]:
        """A free slot: if possible the one that holds the earlier turns of this conversation."""
        async with self._turns:
            known = (n for n, (end, digest) in self._free.items() if hash(prompt[:end]) == digest)
            slot = max(known, key=self._free.__getitem__, default=next(iter(self._free)))
            del self._free[slot]
            try:
                yield slot
            finally:
                self._free[slot] = len(prompt), hash(prompt)

    @abstractmethod
    async def begin(self, request: Request) -> Continuation:
        """Have the server render the prompt. Raises `UnmarkableError`."""

    @abstractmethod
    async def draft(self, reply: Continuation, length: int, seed: int) -> Draft:
        """The server's next `length` tokens. Raises `ContextFullError` or `UnmarkableError`."""

    async def whole_characters(self, reply: Continuation, length: int, seed: int) -> Draft:
        """A draft that ends at a character's end, since no server continues from within one.

        Dropping the unfinished character would make such characters rarer. So the same draws are
        made again, from the same seed, and carried further.
        """
        draft = await self.draft(reply, length, seed)
        if not draft.unfinished:
            return draft
        longer = await self.draft(reply, length + TO_END_A_CHARACTER, seed)
        steps = longer.steps[: len(draft.steps) + 1]
        return longer._replace(steps=steps, ended=longer.ended and len(steps) == len(longer.steps))
