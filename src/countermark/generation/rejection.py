"""The decoding loop of the sentence schemes: rejection sampling, as in SemStamp (Hou et al., 2024).

Candidates for a reply's next sentence are sampled until the key accepts one, or the tries run out
and the best is kept. Each row of the batch decodes one candidate, and starts another as soon as
that is over. So no reply waits for another, and a rejected candidate costs only its own tokens.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import zip_longest

import numpy as np
import torch

from countermark.engines import torch_marker
from countermark.engines.sampling import Sampling, row_seeds
from countermark.kernels.arrays import Words
from countermark.models.causal_lm import (
    LanguageModel,
    OnStep,
    log_probabilities_of,
    warped,
)
from countermark.models.conversation import Completion, Prompt
from countermark.models.kv_cache import RaggedBatch
from countermark.schemes.sentences.base import ACCEPTED, SentenceMarker, counted_sentences

# A forward pass costs little more for this many rows than for one, so in a small batch each reply
# tries several candidates at once.
MIN_CANDIDATES = 16
# Repeated rejection means that a sentence has few likely forms, so between these two tries the
# temperature rises to 1.
HEATING_TRIES = (8, 24)
# The grade of a later candidate that ends the reply with no sentence: worse than any sentence's.
LAST_RESORT = -1.0
LONGEST_LIST_MARKER = len("######")

Decode = Callable[[Sequence[int]], str]


@dataclass(eq=False)
class PartialReply:
    """A reply that is being written: its settled tokens, and the candidates for its next sentence.

    `regions` has the embedding region of each settled sentence. `last` is the latest sentence that
    is long enough to score, and `tokens[last_start:]` ends with it. `started` counts the candidates
    for the next sentence, and `drawn` all tokens ever sampled.
    """

    home_row: int
    prompt: list[int]
    seed: int
    tokens: list[int] = field(default_factory=list)
    log_probabilities: list[float] = field(default_factory=list)
    regions: list[int] = field(default_factory=list)
    last: str | None = None
    last_start: int = 0
    started: int = 0
    drawn: int = 0
    running: "list[Candidate]" = field(default_factory=list)
    best: "Candidate | None" = None
    done: bool = False

    @property
    def cached(self) -> int:
        """How many tokens are in the KV cache: all but the last, which candidates read anew."""
        return len(self.prompt) + len(self.tokens) - 1

    @property
    def has_accepted(self) -> bool:
        return self.best is not None and self.best.grade == ACCEPTED

    def consider(self, candidate: "Candidate") -> bool:
        """Take in a finished candidate, and say whether it is the best so far.

        Ties go to the lower number, so the result does not depend on the batch. An accepted
        candidate stops those with higher numbers.
        """
        lead = (self.best.grade, -self.best.number) if self.best else (-math.inf, 1)
        if better := (candidate.grade, -candidate.number) > lead:
            self.best = candidate
        cut = candidate.number if candidate.grade == ACCEPTED else math.inf
        self.running = [it for it in self.running if it is not candidate and it.number < cut]
        return better

    def settle(self) -> None:
        """Append the best candidate to the reply."""
        best, self.best, self.started = self.best, None, 0
        self.done = best is None or best.ends
        if best:
            self.last, self.last_start = best.sentence, len(self.tokens)
            self.tokens += best.tokens
            self.log_probabilities += best.log_probabilities[: len(best.tokens)]
            self.regions.append(best.region)


@dataclass(eq=False)
class Candidate:
    """One try at a reply's next sentence. `number` says which try it is, from 0.

    It holds any sentences too short to score and then one that is scored, unless the reply `ends`
    first. The marker gives it its `region` and `grade`.
    """

    reply: PartialReply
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
        """Whether the candidate is over. If so, set `sentence` and drop the tokens after it.

        A sentence is known to have ended only once the next has begun.
        """
        reply = self.reply
        before = reply.tokens[reply.last_start :]
        text = decode(before + self.tokens)
        sentences = counted_sentences(text)
        if reply.last and [it.text for it in sentences[:1]] != [reply.last]:
            # The candidate changed the previous sentence, so it is rejected, unless it is still
            # short enough to become a list marker.
            return self.ends or len(decode(self.tokens).strip()) > LONGEST_LIST_MARKER
        if not (new := sentences[bool(reply.last) :]):
            # Only the first candidate may end the reply freely. If every try could, replies would
            # end much sooner than unmarked ones.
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


class RejectionSampler:
    """Writes one batch of replies. `limit` ends a reply after that many scored sentences."""

    def __init__(
        self,
        model: LanguageModel,
        marker: SentenceMarker,
        sampling: Sampling,
        limit: int | None = None,
    ) -> None:
        self._model, self._marker, self._sampling, self._limit = model, marker, sampling, limit
        self._candidates: list[Candidate] = []

    @torch.inference_mode()
    def complete(
        self, prompts: Sequence[Prompt], seeds: Words, on_step: OnStep | None = None
    ) -> list[Completion]:
        model, longest = self._model, self._sampling.max_tokens
        encoded = [model.encode_prompt(prompt, longest) for prompt in prompts]
        # The first rows decode candidates. After them, each reply has a home row that caches its
        # settled text and its best candidate.
        first_home_row = max(len(prompts), MIN_CANDIDATES)
        self._batch = RaggedBatch(
            model, first_home_row + len(prompts), max(map(len, encoded)) + longest
        )
        self._batch.prefill(first_home_row, [prompt[:-1] for prompt in encoded])
        replies = [
            PartialReply(first_home_row + n, it, int(seeds[n])) for n, it in enumerate(encoded)
        ]
        while unfinished := [reply for reply in replies if not reply.done]:
            self._assign_rows(unfinished)
            self._judge(self._step())
            for reply in unfinished:
                if not reply.running and not self._wants_candidate(reply):
                    reply.settle()
                    reply.done |= len(reply.tokens) == longest or len(reply.regions) == self._limit
                    if on_step:
                        columns = zip_longest(
                            *(it.tokens for it in replies), fillvalue=model.padding
                        )
                        on_step(np.array([*columns], np.int64).reshape(-1, len(replies)).T)
        return [
            Completion(
                model.decode(it.tokens), it.tokens, it.log_probabilities, it.drawn - len(it.tokens)
            )
            for it in replies
        ]

    def _wants_candidate(self, reply: PartialReply) -> bool:
        return reply.started < self._marker.scheme.tries and not reply.has_accepted

    def _assign_rows(self, unfinished: list[PartialReply]) -> None:
        """Start new candidates, and pack all that are running into the first rows."""
        held = {it: row for row, it in enumerate(self._candidates) if it in it.reply.running}
        new: list[Candidate] = []
        while len(held) + len(new) < max(len(unfinished), MIN_CANDIDATES):
            wanting = filter(self._wants_candidate, unfinished)
            if not (reply := min(wanting, key=lambda it: len(it.running), default=None)):
                break
            [seed] = row_seeds(reply.seed, [(len(reply.tokens), reply.started)]).tolist()
            new.append(Candidate(reply, reply.started, seed))
            reply.running.append(new[-1])
            reply.started += 1
        count = len(held) + len(new)
        movers = new + [candidate for candidate, row in held.items() if row >= count]
        staying = {row: candidate for candidate, row in held.items()}
        self._candidates = [staying.get(row) or movers.pop() for row in range(count)]
        for row, candidate in enumerate(self._candidates):
            if (source := held.get(candidate, candidate.reply.home_row)) != row:
                self._batch.copy(source, row, candidate.reply.cached + len(candidate.tokens))

    def _step(self) -> list[tuple[int, Candidate]]:
        """Draw one token for each candidate. Gives those that are now over, with their rows."""
        candidates, sampling, model = self._candidates, self._sampling, self._model
        raw, _ = self._batch.step(np.array([candidate.latest for candidate in candidates]))
        own, settled = np.array([(len(it.tokens), len(it.reply.tokens)) for it in candidates]).T
        heat = sampling.temperature, max(sampling.temperature, 1)
        scale = sampling.temperature / np.interp(
            [it.number for it in candidates], HEATING_TRIES, heat
        )
        # No end token before `min_tokens`, or as the first token after a settled sentence: that
        # sentence was kept as one that does not end the reply.
        goes_on = (own + settled < sampling.min_tokens) | ((own == 0) & (settled > 0))
        heated = raw * torch.from_numpy(scale[:, None]).to(raw)
        logits = warped(heated, sampling, model.end_tokens, goes_on)
        seeds = np.array([it.seed for it in candidates], np.uint64) + own.astype(np.uint64)
        no_history = np.empty((len(candidates), 0), np.int64)
        tokens = torch_marker.choose(None, no_history, logits, seeds).numpy(force=True)
        logs, at_limit = log_probabilities_of(raw, tokens), own + settled + 1 == sampling.max_tokens
        for candidate, token, log, last in zip(
            candidates, tokens.tolist(), logs, at_limit, strict=True
        ):
            candidate.ends = token in model.end_tokens or bool(last)
            candidate.reply.drawn += 1
            if token not in model.end_tokens:
                candidate.tokens.append(token)
                candidate.log_probabilities.append(log)
        return [(row, it) for row, it in enumerate(candidates) if it.close(model.decode)]

    def _judge(self, over: list[tuple[int, Candidate]]) -> None:
        """Have the marker grade these finished candidates, and cache each reply's best."""
        if written := {it: it.sentence for _, it in over if it.sentence}:
            grades = self._marker.grades([*written.values()], [it.reply.regions for it in written])
            for candidate, graded in zip(written, grades, strict=True):
                candidate.region, candidate.grade = graded
        for row, candidate in over:
            if (reply := candidate.reply).consider(candidate):
                self._batch.copy(row, reply.home_row, reply.cached + len(candidate.tokens))
