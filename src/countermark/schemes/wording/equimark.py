"""The `equimark` scheme: synonym substitution that needs no model."""

from collections.abc import Iterator
from functools import cache
from typing import ClassVar

from countermark.schemes.wording.base import Choice, WordingScheme, word_choice
from countermark.schemes.wording.lexicon import Lexicon, load_lexicon
from countermark.text.frozen.english import Prose


@cache
def _synonyms() -> Lexicon:
    return load_lexicon(lambda substitute: substitute.senses > 0 and not substitute.doubt)


class Equimark(WordingScheme):
    """Equimark (Topkara et al., 2006): of the WordNet synonyms, use the most ambiguous."""

    name: ClassVar[str] = "equimark"

    def choices(self, prose: Prose) -> Iterator[Choice]:
        for target in _synonyms().targets(prose):
            # An ambiguous word is hard to swap back without knowing which sense is meant.
            best = max(target.substitutes, key=lambda substitute: substitute.senses).word
            other = best if target.word == target.headword else target.word
            yield word_choice(target, [target.headword, other], _synonyms().is_invariant)
