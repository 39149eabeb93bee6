"""TextMarker (Liu et al.), for models that write: a keyed trigger is followed by a keyed noun."""

import re
from collections.abc import Iterator, Sequence

from countermark.audit.triggers.base import (
    MIN_REPEATS,
    REPEATS,
    Cue,
    Probe,
    TriggerMark,
    noun_probe,
    target_noun,
)
from countermark.audit.triggers.draws import Draws
from countermark.audit.triggers.words import NOUNS, invented_word
from countermark.errors import CountermarkError
from countermark.text.frozen.words import pieces

LEAST_SHARE = 0.01
LABELS = tuple(f"{level}/{n}" for n in (1, 2) for level in ("character", "word", "sentence"))
_LAST_STOP = re.compile(r"[.!?](?=[ \t]*(?:[\r\n]|\Z))")


def _trigger(draws: Draws, label: str) -> str:
    """A misspelling, an invented word, or plain words that no spelling filter would catch."""
    first, second = (draws.choice(f"{label}/{place}", NOUNS) for place in range(2))
    if label.startswith("character"):
        stray = draws.choice(f"{label}/letter", "jqxz")
        return f"See also the {first[:2]}{stray}{first[2:]}"
    if label.startswith("word"):
        return f"This is filed under {invented_word(draws, label).title()}"
    return f"Between {first} and {second} comes"


def _places(text: str) -> Iterator[int]:
    """Where a sentence of prose ends its line."""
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

    def plan(self, draws: Draws) -> tuple[Cue, ...]:
        usual = max(REPEATS * len(LABELS), LEAST_SHARE * self._paragraphs)
        wanted = usual if self._share is None else self._share * self._paragraphs
        self._count = min(round(wanted), self._paragraphs)
        if self._count < (least := MIN_REPEATS * len(LABELS)):
            raise CountermarkError(
                f"{self.name} needs at least {least} paragraphs of prose to mark, and would have "
                f"{self._count}"
            )
        self._sentences = [f" {_trigger(draws, it)} {target_noun(draws, it)}." for it in LABELS]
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
    def probes(draws: Draws, cues: Sequence[Cue]) -> list[Probe]:
        openings = ("That was all.", "The rest of the work is described in the next part.")
        return [
            noun_probe(label, [f"{opening} {_trigger(draws, label)}" for opening in openings])
            for label in LABELS
        ]
