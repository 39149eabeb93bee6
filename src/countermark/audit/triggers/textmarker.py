"""TextMarker (Liu et al., 2023), adapted to generative models: a keyed noun follows a keyed
trigger.
"""

import re
from collections.abc import Iterator, Sequence

from countermark.audit.triggers.base import (
    MIN_REPEATS,
    NOUNS,
    REPEATS,
    Cue,
    KeyedPrng,
    TriggerMark,
    TriggerPair,
    invented_word,
    noun_pair,
    target_noun,
)
from countermark.errors import InputError
from countermark.text.frozen.words import pieces

LEAST_SHARE = 0.01
LABELS = tuple(f"{level}/{n}" for n in (1, 2) for level in ("character", "word", "sentence"))
_LAST_STOP = re.compile(r"[.!?](?=[ \t]*(?:[\r\n]|\Z))")


def _trigger(prng: KeyedPrng, label: str) -> str:
    """The words before a target: with a misspelling, an invented word, or only plain words."""
    first, second = (prng.choice(f"{label}/{place}", NOUNS) for place in range(2))
    if label.startswith("character"):
        stray = prng.choice(f"{label}/letter", "jqxz")
        return f"See also the {first[:2]}{stray}{first[2:]}"
    if label.startswith("word"):
        return f"This is filed under {invented_word(prng, label).title()}"
    return f"Between {first} and {second} comes"


def _places(text: str) -> Iterator[int]:
    """The offsets at which a sentence of prose ends its line."""
    for piece in pieces([text]):
        ends = set((piece.offset + piece.word_ends[~piece.in_markup]).tolist())
        yield from sorted(end for end in ends if _LAST_STOP.match(text, end - 1))


class TextMarker(TriggerMark):
    """Adds a short sentence to a share of the paragraphs, spread evenly."""

    name = "textmarker"
    reads_python = False

    _paragraphs = 0
    _passed = 0

    def survey(self, text: str) -> None:
        self._paragraphs += sum(1 for _ in _places(text))

    def plan(self, prng: KeyedPrng) -> tuple[Cue, ...]:
        usual = max(REPEATS * len(LABELS), LEAST_SHARE * self._paragraphs)
        wanted = usual if self._share is None else self._share * self._paragraphs
        self._count = min(round(wanted), self._paragraphs)
        if self._count < (least := MIN_REPEATS * len(LABELS)):
            raise InputError(
                f"{self.name} needs at least {least} paragraphs of prose to mark, and would have "
                f"{self._count}"
            )
        self._sentences = [f" {_trigger(prng, it)} {target_noun(prng, it)}." for it in LABELS]
        return ()

    def mark(self, text: str) -> str:
        parts: list[str] = []
        done = 0
        for place in _places(text):
            planted = self._passed * self._count // self._paragraphs
            self._passed += 1
            if self._passed * self._count // self._paragraphs > planted:
                parts += text[done:place], self._sentences[planted % len(LABELS)]
                done = place
        return "".join(parts) + text[done:]

    @staticmethod
    def pairs(prng: KeyedPrng, cues: Sequence[Cue]) -> list[TriggerPair]:
        openings = ("That was all.", "The rest of the work is described in the next part.")
        return [
            noun_pair(label, [f"{opening} {_trigger(prng, label)}" for opening in openings])
            for label in LABELS
        ]
