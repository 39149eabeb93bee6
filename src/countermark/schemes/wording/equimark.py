"""Equimark (Topkara et al.): WordNet synonyms, and of those the one with the most senses."""

from collections.abc import Iterator
from functools import cache
from typing import ClassVar

from countermark.schemes.wording.base import WordingScheme
from countermark.schemes.wording.lexicon import Lexicon
from countermark.schemes.wording.sites import Site, word_site
from countermark.text.frozen.english import Prose


@cache
def _synonyms() -> Lexicon:
    return Lexicon(lambda partner: partner.senses > 0 and not partner.doubt)


class Equimark(WordingScheme):
    name: ClassVar[str] = "equimark"

    def sites(self, prose: Prose) -> Iterator[Site]:
        for slot in _synonyms().slots(prose):
            # An ambiguous word is hard to swap back without knowing which sense is meant.
            best = max(slot.partners, key=lambda partner: partner.senses).word
            other = best if slot.word == slot.hub else slot.word
            yield word_site(slot, [slot.hub, other], _synonyms().is_settled)
