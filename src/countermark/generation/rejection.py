"""Rejection sampling of sentences, for a batch of replies.

Each slot of the model's cache works on one draft, and starts another as soon as that is over. So no
reply waits for another, and a rejected draft costs only its own tokens.
"""

from collections.abc import Sequence
from itertools import zip_longest

import numpy as np
import torch

from countermark.engines import torch_marker
from countermark.engines.sampling import Sampling, row_seeds
from countermark.generation.sentence_drafts import Draft, Reply
from countermark.kernels.arrays import Words
from countermark.models.causal_lm import Completion, LanguageModel, OnStep
from countermark.models.conversation import Prompt
from countermark.models.drawing import log_probabilities, shaped
from countermark.models.kv_cache import Slots
from countermark.schemes.sentences.base import SentenceMarker

# A step costs little more for this many drafts than for one, so few replies draft several at once.
MIN_DRAFTS = 16
# A sentence that resists has too few likely forms. Over these tries the temperature rises to 1.
WARMING = (8, 24)


class SentenceWriter:
    """Serves one batch. `limit` ends a reply after so many sentences that count."""

    def __init__(
        self,
        model: LanguageModel,
        marker: SentenceMarker,
        sampling: Sampling,
        limit: int | None = None,
    ) -> None:
        self._model, self._marker, self._sampling, self._limit = model, marker, sampling, limit
        self._drafts: list[Draft] = []

    @torch.inference_mode()
    def complete(
        self, prompts: Sequence[Prompt], seeds: Words, on_step: OnStep | None = None
    ) -> list[Completion]:
        model, longest = self._model, self._sampling.max_tokens
        encoded = [model.encode_prompt(prompt, longest) for prompt in prompts]
        # Past the slots for drafts, each reply has one that holds its text and its best draft.
        first_home = max(len(prompts), MIN_DRAFTS)
        self._slots = Slots(model, first_home + len(prompts), max(map(len, encoded)) + longest)
        self._slots.fill(first_home, [prompt[:-1] for prompt in encoded])
        replies = [Reply(first_home + n, it, int(seeds[n])) for n, it in enumerate(encoded)]
        while unfinished := [reply for reply in replies if not reply.done]:
            self._deal_slots(unfinished)
            self._judge(self._step())
            for reply in unfinished:
                if not reply.running and not self._wants_draft(reply):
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

    def _wants_draft(self, reply: Reply) -> bool:
        return reply.started < self._marker.scheme.tries and not reply.has_accepted

    def _deal_slots(self, unfinished: list[Reply]) -> None:
        """Leave running drafts in the first slots, with no gaps."""
        held = {it: slot for slot, it in enumerate(self._drafts) if it in it.reply.running}
        new: list[Draft] = []
        while len(held) + len(new) < max(len(unfinished), MIN_DRAFTS):
            wanting = filter(self._wants_draft, unfinished)
            if not (reply := min(wanting, key=lambda it: len(it.running), default=None)):
                break
            [seed] = row_seeds(reply.seed, [(len(reply.tokens), reply.started)]).tolist()
            new.append(Draft(reply, reply.started, seed))
            reply.running.append(new[-1])
            reply.started += 1
        count = len(held) + len(new)
        movers = new + [draft for draft, slot in held.items() if slot >= count]
        staying = {slot: draft for draft, slot in held.items()}
        self._drafts = [staying.get(slot) or movers.pop() for slot in range(count)]
        for slot, draft in enumerate(self._drafts):
            if (source := held.get(draft, draft.reply.home)) != slot:
                self._slots.copy(source, slot, draft.reply.read + len(draft.tokens))

    def _step(self) -> list[tuple[int, Draft]]:
        """Draw one token for each draft. Gives those that are now over, with their slots."""
        drafts, sampling, model = self._drafts, self._sampling, self._model
        raw, _ = self._slots.step(np.array([draft.latest for draft in drafts]))
        own, settled = np.array([(len(it.tokens), len(it.reply.tokens)) for it in drafts]).T
        warm = sampling.temperature, max(sampling.temperature, 1)
        cooling = sampling.temperature / np.interp([it.number for it in drafts], WARMING, warm)
        # The draft before has already settled that the reply goes on.
        goes_on = (own + settled < sampling.min_tokens) | ((own == 0) & (settled > 0))
        warmed = raw * torch.from_numpy(cooling[:, None]).to(raw)
        logits = shaped(warmed, sampling, model.end_tokens, goes_on)
        seeds = np.array([draft.seed for draft in drafts], np.uint64) + own.astype(np.uint64)
        no_history = np.empty((len(drafts), 0), np.int64)
        tokens = torch_marker.choose(None, no_history, logits, seeds).numpy(force=True)
        logs, at_limit = log_probabilities(raw, tokens), own + settled + 1 == sampling.max_tokens
        for draft, token, log, last in zip(drafts, tokens.tolist(), logs, at_limit, strict=True):
            draft.ends = token in model.end_tokens or bool(last)
            draft.reply.drawn += 1
            if token not in model.end_tokens:
                draft.tokens.append(token)
                draft.log_probabilities.append(log)
        return [(slot, draft) for slot, draft in enumerate(drafts) if draft.close(model.decode)]

    def _judge(self, over: list[tuple[int, Draft]]) -> None:
        if written := {draft: draft.sentence for _, draft in over if draft.sentence}:
            grades = self._marker.grades([*written.values()], [it.reply.regions for it in written])
            for draft, graded in zip(written, grades, strict=True):
                draft.region, draft.grade = graded
        for slot, draft in over:
            if draft.reply.consider(draft):
                self._slots.copy(slot, draft.reply.home, draft.reply.read + len(draft.tokens))
