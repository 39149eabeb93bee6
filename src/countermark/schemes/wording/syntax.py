"""The `syntax` scheme: a sentence that has two equivalent forms carries one bit.

The transformations are in `movement` and `constructions`. Each takes the root of a parsed sentence,
and returns the sentence's other form or None.
"""

import math
import re
from collections.abc import Iterator, Sequence
from typing import ClassVar

from countermark.nlp.batch_cache import BatchCache
from countermark.nlp.parser import parse
from countermark.schemes.wording.base import PRESENCE_BITS, Choice, WordingScheme, prose_of
from countermark.schemes.wording.clauses import Rewrite, root_of
from countermark.schemes.wording.constructions import (
    change_genitive,
    change_voice,
    cleave,
    reduce_relative,
)
from countermark.schemes.wording.lexicon import whole_lexicon
from countermark.schemes.wording.movement import (
    move_adverb,
    move_aside,
    move_manner,
    move_phrase,
    swap_conjuncts,
)
from countermark.stats.corrections import DEFAULT_ALPHA
from countermark.text.frozen.english import Change, Prose, Sentence

_STATEMENT = re.compile(r"[A-Z]\S*(?: \S+){2,79}(?<![,.])\.")
# What moves, or is moved across, has no punctuation that the parser might misplace.
_PLAIN = re.compile(r"(?:(?:Mrs?\.|[A-Za-z0-9][A-Za-z0-9'-]*,?)(?: |\.?$))+")
_OPTIONAL = re.compile(",| that| which")
_WORD = re.compile(r"\S+")
_TRANSFORMATIONS = (
    *(move_aside, move_adverb, move_phrase, change_voice, cleave),
    *(move_manner, reduce_relative, change_genitive, swap_conjuncts),
)
# Parses are large, so a long text is taken this many sentences at a time.
_BATCH = 512


@BatchCache
def other_forms(sentences: Sequence[str]) -> list[Rewrite | None]:
    """Each sentence's other form, or None unless the same rules lead from that back to it."""
    forth = _rewrites(sentences)
    back = iter(_rewrites([it.text for it in forth if it]))
    return [
        there if there and _undoes(next(back), there, sentence) else None
        for sentence, there in zip(sentences, forth, strict=True)
    ]


def _undoes(back: Rewrite | None, there: Rewrite, sentence: str) -> bool:
    """Whether `back` restores the sentence, apart from commas, "that" and "which"."""
    if back is None or back.was_unusual == there.was_unusual:
        return False
    return _OPTIONAL.sub("", back.text) == _OPTIONAL.sub("", sentence)


def _rewrites(sentences: Sequence[str]) -> list[Rewrite | None]:
    """Each sentence under the first transformation that applies to it."""
    return [
        next(filter(None, (transform(root) for transform in _TRANSFORMATIONS)), None)
        if root
        else None
        for root in map(root_of, parse(sentences))
    ]


class Syntax(WordingScheme):
    """Syntactic watermarking (Atallah et al., 2001; Topkara et al., 2006)."""

    name: ClassVar[str] = "syntax"

    def could_hold_mark(self, text: str) -> bool:
        return len(_statements(prose_of(text))) >= PRESENCE_BITS and super().could_hold_mark(text)

    def passes_prefilter(self, key: bytes, text: str) -> bool:
        return len(_statements(prose_of(text))) >= -math.log2(DEFAULT_ALPHA)

    def choices(self, prose: Prose) -> Iterator[Choice]:
        statements = _statements(prose)
        for batch in (statements[at : at + _BATCH] for at in range(0, len(statements), _BATCH)):
            others = other_forms([text for _, text in batch])
            for (sentence, text), other in zip(batch, others, strict=True):
                if other and (choice := _choice(prose, sentence, text, other)):
                    yield choice


def _statements(prose: Prose) -> list[tuple[Sentence, str]]:
    """The declarative sentences of 3 to 80 words, each with its text on one line."""
    texts = ((it, " ".join(prose.text[it.start : it.end].split())) for it in prose.sentences())
    return [
        (sentence, text)
        for sentence, text in texts
        if _STATEMENT.fullmatch(text) and prose.is_free(sentence.start, sentence.start + 1)
    ]


def _choice(prose: Prose, sentence: Sentence, text: str, other: Rewrite) -> Choice | None:
    """The choice between a sentence's two forms, over just the words in which they differ."""
    old, new = text.split(), other.text.split()
    places = list(_WORD.finditer(prose.text, sentence.start, sentence.end))
    for side in (-1, 0):
        while min(len(old), len(new)) > 1 and old[side] == new[side]:
            del old[side], new[side], places[side]
    start, end = places[0].start(), places[-1].end()
    if not _PLAIN.fullmatch(" ".join(old).rstrip(";:")) or not prose.is_free(start, end):
        return None
    forms = (new, old) if other.was_unusual else (old, new)
    options = tuple(Change(start, end, " ".join(form)) for form in forms)
    return Choice(sentence, (_context(text, other.text),), options, int(other.was_unusual))


def _context(*forms: str) -> str:
    """The PRF's context: the two longest words of both forms that no substitution changes."""
    first, second = (set(re.findall(r"\w+", form.lower())) for form in forms)
    kept = filter(whole_lexicon().is_invariant, first & second)
    return " ".join(sorted(kept, key=lambda word: (-len(word), word))[:2])
