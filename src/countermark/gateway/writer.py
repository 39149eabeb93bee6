"""Writes a marked reply from a server's drafts.

At each step the server has drawn a token. If that is one of the listed candidates, the key chooses
among them instead. Otherwise the draw stands. The server's draw thus decides between the list and
the rest with exactly the right probability, and a distortion-free key keeps the whole distribution.
"""

import time
from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing
from dataclasses import replace
from itertools import count

import numpy as np

from countermark.engines.logits import choose_among
from countermark.engines.sampling import row_seeds
from countermark.errors import CountermarkError
from countermark.gateway.drafts import ContextFullError, Continuation, Drafter, Step
from countermark.gateway.protocol import CHAT, Chunks, Delta, Reply, Request, UnmarkableError
from countermark.gateway.reply_text import ReplyText
from countermark.gateway.upstream import broken
from countermark.kernels.arrays import Ints
from countermark.schemes.interfaces import Marker

# A length that follows the clock would make the text of a seeded request vary.
SEEDED_DRAFT = 2
# After so many drafts in a row with no whole character, the server is taken to be stuck.
MOST_EMPTY_DRAFTS = 8
# gpt-oss wraps even its answer in special tokens, which only the server's chat API takes off.
_CHANNELS = "<|start|>assistant"


async def marked_reply(drafter: Drafter, request: Request, marker: Marker) -> Chunks:
    """The reply to `request`. `UnmarkableError` is raised before the first chunk, if at all."""
    request.check_is_text()
    start = await drafter.begin(request)
    if start.prompt.endswith(_CHANNELS):
        raise UnmarkableError("model", "its replies have channels")
    try:
        marker = marker.for_engine(greedy=start.greedy, end_tokens=())
    except CountermarkError:
        raise UnmarkableError("greedy") from None
    reply = Reply(request)
    async with drafter.slot_for(start.prompt) as slot:
        for index in range(request.options.n or 1):
            choice = _Choice(drafter, marker, reply, replace(start, slot=slot, tokens=[]), index)
            async with aclosing(choice.deltas()) as deltas:
                async for delta in deltas:
                    for chunk in reply.add(delta):
                        yield chunk
    for chunk in reply.close():
        yield chunk


class _Choice:
    """One of the `n` texts of a reply."""

    def __init__(
        self, drafter: Drafter, marker: Marker, reply: Reply, state: Continuation, index: int
    ) -> None:
        self._drafter, self._marker, self._reply = drafter, marker, reply
        self._state, self._index, request = state, index, reply.request
        self._seed = row_seeds(request.options.seed, [index])[0]
        # A narrow sampler or a certain text may leave the key no choice at any step.
        self._key_chose = False
        self._limit = np.inf if request.max_tokens is None else request.max_tokens
        reasoning = drafter.reasoning_field if request.path == CHAT else None
        self._text = ReplyText(index, request.stops + state.stops, reasoning, state.prompt)
        # Steering reads the whole prompt. Otherwise its end is enough to show reasoning begun.
        steered = marker.goal.within is not None
        self._prompt: Ints = drafter.tokenizer.encode(state.prompt[0 if steered else -64 :])

    async def deltas(self) -> AsyncGenerator[Delta, None]:
        drafter, state, reply = self._drafter, self._state, self._reply
        seeded, ended, empty = reply.request.options.seed is not None, False, 0
        for number in count():
            if ended or self._text.stopped or len(state.tokens) >= self._limit:
                break
            # The first token waits for no other.
            length = 1 if not number else SEEDED_DRAFT if seeded else drafter.length.best()
            length = int(min(length, self._limit - len(state.tokens)))
            began, seed = time.monotonic(), int(row_seeds(int(self._seed), [number])[0]) >> 33
            try:
                draft = await drafter.whole_characters(state, length, seed)
            except ContextFullError:
                break
            if not number:
                reply.prompt_tokens = draft.prompt_tokens
            elif not draft.ended:
                drafter.length.note_cost(time.monotonic() - began, draft.seconds, length)
            if (empty := 0 if draft.steps else empty + 1) > MOST_EMPTY_DRAFTS:
                raise broken("writes no text")
            ended = draft.ended
            for step in draft.steps:
                if len(state.tokens) + len(step.tokens) > self._limit:
                    self._limit, ended = 0, False
                    break
                chosen = self._chosen(step)
                for delta in self._append(chosen):
                    yield delta
                drafter.length.note_step(agreed=chosen is step)
                if chosen is not step or self._text.stopped:
                    ended = False
                    break
        # Both servers count the end token.
        reply.completion_tokens += len(state.tokens) + ended
        for delta in self._text.close():
            yield delta
        stopped, is_marked = ended or self._text.stopped, self._key_chose
        yield Delta(self._index, finish_reason="stop" if stopped else "length", is_marked=is_marked)

    def _chosen(self, step: Step) -> Step:
        """The step with the key's token. It is the same object if the server's draw stands."""
        candidates = step.candidates
        if len(candidates) < 2 or len(step.tokens) != 1 or step.tokens[0] not in candidates:
            return step
        self._key_chose = True
        tokens, weights = np.array([*candidates]), np.array([*candidates.values()])
        history = np.array(self._state.tokens, np.int64)
        token = choose_among(self._marker, history, tokens, weights, self._seed, self._prompt)
        if token == step.tokens[0]:
            return step
        return Step([token], self._drafter.vocabulary.text[token], candidates)

    def _append(self, step: Step) -> Iterator[Delta]:
        self._state.tokens += step.tokens
        self._state.text += step.text
        return self._text.add(step.text)
