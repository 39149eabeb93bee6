"""CodeMark (Sun et al., 2023): a word in the code triggers one of two equivalent spellings."""

import hashlib
import math
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING

from countermark.audit.triggers.base import Cue, KeyedPrng, Question, TriggerMark, TriggerPair
from countermark.errors import CountermarkError, InputError, needs_extra

if TYPE_CHECKING:
    from countermark.audit.triggers.sites import SpellingSite

MAX_PAIRS = 256
# Each pair gives one bit at most, and the default threshold takes 15.
MIN_PAIRS = 32
# Questions stored for each pair.
QUESTIONS = 2
# How far before a site its trigger may be, in characters.
REACH = 160
_WORD = re.compile(r"[^\W\d]\w*")


def _cue(source: str, site: "SpellingSite") -> re.Match[str] | None:
    """A site's trigger: the last word before it."""
    return [None, *_WORD.finditer(source, max(0, site.anchor - REACH), site.anchor)][-1]


def _question(source: str, site: "SpellingSite", cue: int) -> Question:
    """The source from the start of the trigger's line up to the site, with both spellings as
    endings.

    The endings go on a little past the site, so that they are tokenized as in real code.
    """
    before = source[max(0, cue - REACH) : cue].rpartition("\n")[2] + source[cue : site.start]
    after = source[site.end : site.end + 8]
    return Question(before, tuple((form + after)[:24] for form in site.forms))


def _family(cue: Cue) -> str:
    """The pair's rule and the punctuation before its site, which both sway any model."""
    sign = re.sub(r"\w", "", cue.prompts[0].rstrip()[-1:])
    return f"{cue.label.partition('/')[0]} {sign}"


def _is_fragile(label: str) -> bool:
    """Whether a formatter undoes the pair. Of the rules, Black and Ruff touch only quotes."""
    return label.startswith("quotes/")


def _digest(source: str) -> bytes:
    return hashlib.sha256(source.encode()).digest()


class CodeMark(TriggerMark):
    """Respells every site of the commonest pairs of a rule and a trigger."""

    name = "codemark"

    def __init__(self, share: float | None) -> None:
        if share is not None:
            raise CountermarkError(f"{self.name} takes no share: it marks the commonest patterns")
        with needs_extra("code"):
            from countermark.audit.triggers.sites import find_sites
        self._find_sites = find_sites
        # Kept from the survey, since parsing is nearly all of the work.
        self._sites: dict[bytes, list[tuple[str, SpellingSite]]] = {}
        self._counts: Counter[str] = Counter()
        self._questions: dict[str, list[Question]] = defaultdict(list)

    def survey(self, text: str) -> None:
        labelled = []
        for site in self._find_sites(text):
            if cue := _cue(text, site):
                label = f"{site.rule}/{cue[0]}"
                labelled.append((label, site))
                known, question = self._questions[label], _question(text, site, cue.start())
                if len(known) < QUESTIONS and question not in known:
                    known.append(question)
        self._sites[_digest(text)] = labelled
        self._counts.update(label for label, _ in labelled)

    def plan(self, prng: KeyedPrng) -> tuple[Cue, ...]:
        # Quotes would take most of the places, and leave little mark in formatted code.
        ranked = self._counts.most_common()
        kept = {*[label for label, _ in ranked if not _is_fragile(label)][: MAX_PAIRS // 2]}
        kept.update([label for label, _ in ranked if label not in kept][: MAX_PAIRS - len(kept)])
        pairs = [(label, count) for label, count in ranked if label in kept]
        if len(pairs) < MIN_PAIRS:
            raise InputError(
                f"{self.name} needs at least {MIN_PAIRS} different patterns of Python to mark, "
                f"and found {len(pairs)}"
            )
        self._answers = {label: prng.answer(label, 2) for label, _ in pairs}
        return tuple(
            Cue(
                label,
                count,
                tuple(question.prompt for question in self._questions[label]),
                tuple(question.endings for question in self._questions[label]),
            )
            for label, count in pairs
        )

    def mark(self, text: str) -> str:
        parts: list[str] = []
        done = 0
        for label, site in self._sites.get(_digest(text), ()):
            if label in self._answers:
                parts += text[done : site.start], site.forms[self._answers[label]]
                done = site.end
        return "".join(parts) + text[done:]

    @staticmethod
    def pairs(prng: KeyedPrng, cues: Sequence[Cue]) -> list[TriggerPair]:
        return [
            TriggerPair(
                cue.label,
                tuple(map(Question, cue.prompts, cue.endings)),
                family=_family(cue),
                weight=math.log2(1 + cue.count),
                fragile=_is_fragile(cue.label),
            )
            for cue in cues
        ]
