"""A reworded collection as an audit reads it: its drafts, and each step that wrote them.

A piece is a sentence or a few short ones. Its draft is the model's rewording of it under the key. A
passage is up to five consecutive pieces of one document.
"""

import random
import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache, partial
from itertools import pairwise
from pathlib import Path
from typing import Self

import numpy as np

from countermark.audit.records import (
    PROBABILITY_DIGITS,
    Manifest,
    drafts_journal,
    parse_draft,
    passages_journal,
)
from countermark.editing.reword_sample import Draft
from countermark.errors import InputError
from countermark.kernels.arrays import Floats, Ints, Words
from countermark.kernels.prf import contexts_at, hash_contexts
from countermark.keys.profile import Profile
from countermark.models.continuing import text_after, tokens_after

# A larger collection is sampled down to this number of passages.
MAX_PASSAGES = 4000
# Words of the previous piece to put before a draft, which help a model to recall it.
LEAD_WORDS = 16
# Matches a token's text unless it continues the word before it.
_OPENS_WORD = re.compile(r"\Z|[^\w\ufffd]|[\u2e80-\u9fff]")


@dataclass(frozen=True)
class Step:
    """One sampling step of the rewording model.

    The model could draw the token ids in `candidates`, with these `probabilities`, and drew the one
    at index `drawn`. All but `drawn` was fixed before the draw. `context` is an id from
    `Collection.context_ids`. The step is `readable` by another model if every candidate starts a
    word, so that any tokenizer can stop before it, and the words before the draft do not hold its
    context.
    """

    position: int
    context: int
    candidates: list[int]
    probabilities: Floats
    readable: bool
    drawn: int


class Collection:
    """The drafts of a protected folder, by passage, in an order that does not depend on the key."""

    def __init__(self, profile: Profile, passages: list[list[Draft]]) -> None:
        assert profile.tokenizer
        self.profile, self.passages, self.tokenizer = profile, passages, profile.tokenizer
        self.keyed = profile.keyed()
        self.tokens_after = lru_cache(1 << 16)(partial(tokens_after, self.encode))
        self.spelling = cache(lambda token: self.text_after([token]))

    @classmethod
    def open(cls, folder: Path, manifest: Manifest, keys: Iterable[Profile]) -> Self:
        """Decrypt a finished folder's records with whichever of `keys` protected it."""
        if not manifest.finished:
            raise InputError(f"{folder} is unfinished: run the same protect again")
        profile = manifest.profile(folder, [key.for_audits() for key in keys])
        passages = list(passages_journal(folder, profile))
        complete = sum(map(len, passages)) == manifest.drafts
        passages = random.Random(0).sample(passages, min(len(passages), MAX_PASSAGES))
        wanted = {piece for passage in passages for piece in passage}
        rows = (row for row in drafts_journal(folder, profile) if row["original"] in wanted)
        drafts = {row["original"]: parse_draft(row) for row in rows}
        if not complete or len(drafts) < len(wanted):
            raise InputError(f"some of the records in {folder} are missing: restore them")
        return cls(profile, [[drafts[piece] for piece in passage] for passage in passages])

    @cached_property
    def drafts(self) -> list[Draft]:
        """Every draft, shortest piece first: those pass the checks most often, and so tell most."""
        drafts = (draft for passage in self.passages for draft in passage)
        return sorted(drafts, key=lambda draft: len(draft.original))

    @cached_property
    def _leads(self) -> dict[str, str]:
        """For each piece, the last words of the piece before it.

        They come from the original, as the published wording depends on another draft's tickets.
        """
        return {
            draft.original: " ".join(before.original.split()[-LEAD_WORDS:])
            for passage in self.passages
            for before, draft in pairwise(passage)
        }

    def encode(self, text: str) -> list[int]:
        return list(self.tokenizer.encode(text.encode(errors="replace").decode()).tolist())

    def text_after(self, tokens: list[int]) -> str:
        """The text of these tokens in mid-sentence, with any leading space."""
        return text_after(self.encode, self.tokenizer.decode, tokens)

    def opening(self, draft: Draft, length: int) -> str:
        """The draft's first tokens, after the words that come before its piece."""
        text, lead = self.tokenizer.decode(draft.tokens[:length]), self._leads.get(draft.original)
        return f"{lead} {text.lstrip()}" if lead else text

    def context_ids(self, tokens: Ints, positions: Ints) -> Words:
        """An id for each position's context, equal where detection's repeat rule sees a repeat.

        The ids are odd, as `first_draws` needs.
        """
        contexts = contexts_at(tokens, positions, self.keyed.scheme.repeat_width)
        return hash_contexts(self.keyed.keys[:1], contexts)[:, 0] | np.uint64(1)

    def steps(self, draft: Draft) -> list[Step]:
        """A draft's steps from its second token on, since the first is never marked."""
        positions = np.arange(1, len(draft.tokens))
        context_ids = self.context_ids(np.array(draft.tokens), positions).tolist()
        lead = np.array(self.encode(self._leads.get(draft.original, "")), np.int64)
        shown, steps = set(self.context_ids(lead, np.arange(1, len(lead))).tolist()), []
        for position, context in zip(positions.tolist(), context_ids, strict=True):
            candidates = list(stored := draft.probabilities[position])
            readable = all(_OPENS_WORD.match(self.spelling(token)) for token in candidates)
            readable &= context not in shown
            drawn = candidates.index(draft.tokens[position])
            # A stored probability that was rounded to 0 would give an unbounded e-value.
            probabilities = np.array(list(stored.values())) + 10.0**-PROBABILITY_DIGITS
            steps.append(Step(position, context, candidates, probabilities, readable, drawn))
        return steps
