"""A protected folder, opened with its key."""

import random
import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache, lru_cache, partial
from itertools import pairwise
from pathlib import Path
from typing import Self

import numpy as np

from countermark.audit.manifest import (
    CHANCE_DIGITS,
    Manifest,
    drafts_journal,
    parse_draft,
    passages_journal,
)
from countermark.editing.reword_sample import Draft
from countermark.errors import CountermarkError
from countermark.kernels.arrays import Floats, Ints, Words
from countermark.kernels.prf import contexts_at, hash_contexts
from countermark.keys.profile import Profile
from countermark.models.continuing import text_after, tokens_after

# An audit holds at most so many passages, drawn evenly from the collection.
MAX_PASSAGES = 4000
# A model recalls a piece better after so many words of the one before.
LEAD_WORDS = 16
_OPENS_WORD = re.compile(r"\Z|[^\w\ufffd]|[\u2e80-\u9fff]")


@dataclass(frozen=True)
class Step:
    """One draw of the rewriting model. All but `drawn`, an index, was settled before it.

    It is `readable` if every candidate opens a word, so that any tokenizer can stop before it, and
    its window is not in the text that leads up to the draft.
    """

    position: int
    window: int
    candidates: list[int]
    chances: Floats
    readable: bool
    drawn: int


class Collection:
    """`passages` holds the drafts, in an order that owes nothing to the key."""

    def __init__(self, profile: Profile, passages: list[list[Draft]]) -> None:
        assert profile.tokenizer
        self.profile, self.passages, self.tokenizer = profile, passages, profile.tokenizer
        # Short pieces pass the checks most often, so they tell the most and go first.
        drafts = (draft for passage in passages for draft in passage)
        self.drafts = sorted(drafts, key=lambda draft: len(draft.original))
        # From the originals: the published wording would tell of another draft's tickets.
        self._leads = {
            draft.original: " ".join(before.original.split()[-LEAD_WORDS:])
            for passage in passages
            for before, draft in pairwise(passage)
        }
        self.keyed = profile.keyed()
        self.tokens_after = lru_cache(1 << 16)(partial(tokens_after, self.encode))
        self.spelling = cache(lambda token: self.text_after([token]))

    @classmethod
    def open(cls, folder: Path, manifest: Manifest, keys: Iterable[Profile]) -> Self:
        if not manifest.finished:
            raise CountermarkError(f"{folder} is unfinished: run the same protect again")
        profile = manifest.profile(folder, keys)
        passages = list(passages_journal(folder, profile))
        complete = sum(map(len, passages)) == manifest.drafts
        passages = random.Random(0).sample(passages, min(len(passages), MAX_PASSAGES))
        wanted = {piece for passage in passages for piece in passage}
        rows = (row for row in drafts_journal(folder, profile) if row["original"] in wanted)
        drafts = {row["original"]: parse_draft(row) for row in rows}
        if not complete or len(drafts) < len(wanted):
            raise CountermarkError(f"some of the records in {folder} are missing: restore them")
        return cls(profile, [[drafts[piece] for piece in passage] for passage in passages])

    def encode(self, text: str) -> list[int]:
        return list(self.tokenizer.encode(text.encode(errors="replace").decode()).tolist())

    def text_after(self, tokens: list[int]) -> str:
        return text_after(self.encode, self.tokenizer.decode, tokens)

    def opening(self, draft: Draft, length: int) -> str:
        """The draft's first tokens, after the words that come before its piece."""
        text, lead = self.tokenizer.decode(draft.tokens[:length]), self._leads.get(draft.original)
        return f"{lead} {text.lstrip()}" if lead else text

    def windows(self, tokens: Ints, positions: Ints) -> Words:
        """A name for the tokens before each position."""
        windows = contexts_at(tokens, positions, self.keyed.scheme.repeat_width)
        return hash_contexts(self.keyed.keys[:1], windows)[:, 0]

    def steps(self, draft: Draft) -> list[Step]:
        """From the second token on: the first has no text before it, and is never marked."""
        positions = np.arange(1, len(draft.tokens))
        windows = self.windows(np.array(draft.tokens), positions).tolist()
        lead = np.array(self.encode(self._leads.get(draft.original, "")), np.int64)
        shown, steps = set(self.windows(lead, np.arange(1, len(lead))).tolist()), []
        for position, window in zip(positions.tolist(), windows, strict=True):
            candidates = list(chances := draft.probabilities[position])
            readable = all(_OPENS_WORD.match(self.spelling(token)) for token in candidates)
            readable &= window not in shown
            drawn = candidates.index(draft.tokens[position])
            # Chances are stored rounded, and a bet on one that became 0 would pay without limit.
            odds = np.array(list(chances.values())) + 10.0**-CHANCE_DIGITS
            steps.append(Step(position, window, candidates, odds, readable, drawn))
        return steps
