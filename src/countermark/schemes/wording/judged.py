"""The schemes whose swaps a masked model judges, and how their reader spares itself that model.

A glance at the bits, with no model, shows whether the key's mark may be there. If not, nothing is
found. That can only raise a p-value, so the glance needs no bound of its own.
"""

import math
from abc import abstractmethod
from collections.abc import Iterator
from functools import lru_cache

import numpy as np

from countermark.schemes.format import carriers
from countermark.schemes.payload import PAYLOAD_BITS, Payload
from countermark.schemes.wording.base import PRESENCE_BITS, WordingScheme, mean_bits, prose_of
from countermark.schemes.wording.infill import infills
from countermark.schemes.wording.lexicon import whole_lexicon
from countermark.schemes.wording.sites import Site, word_site
from countermark.schemes.wording.slots import Slot
from countermark.text.caches import holds_text
from countermark.text.frozen.english import Prose

# The chance that a bit of marked and edited text is wrong at a glance, if the model has a say in
# its swap and if it has none.
_ERRORS = np.array([0.27, 0.06])
# By how many bits a glance must beat chance.
_PROMISING_BITS = 1.5
# The glance has to find a payload in the safe swaps alone. It needs this many bits fewer to suspect
# one than the reader needs to prove it.
_PROOF_ONLY_BITS = 14


class JudgedScheme(WordingScheme):
    @abstractmethod
    def is_anchor(self, token: str) -> bool:
        """Whether the bits of the swaps that follow it are tied to it."""

    def sites(self, prose: Prose) -> Iterator[Site]:
        for slot, words in infills(_slots(prose)):
            yield word_site(slot, words, self.is_anchor)

    def capacity(self, text: str) -> int:
        safe = (it for it in _glanced(self, text) if it.weight and not it.sentence.replied)
        for_presence = self.bits_needed(Payload(0, min(PAYLOAD_BITS))) - 1
        return min(super().capacity(text), max(mean_bits(safe) + _PROOF_ONLY_BITS, for_presence))

    def could_hold_mark(self, text: str) -> bool:
        return mean_bits(_glanced(self, text)) >= PRESENCE_BITS

    def is_worth_reading(self, key: bytes, text: str) -> bool:
        seen = [(it, site.weight) for site in _glanced(self, text) for it in site.carriers]
        if not seen:
            return False
        held, is_safe = zip(*{it.context: (it, safe) for it, safe in seen}.values(), strict=True)
        agrees = np.equal(carriers.wanted(key, held, None), [it.value for it in held])
        errors = _ERRORS[list(is_safe)]
        evidence = np.cumsum([0, *np.log2(2 * np.where(agrees, 1 - errors, errors))])
        best_run = (evidence - np.minimum.accumulate(evidence)).max()
        if best_run >= math.log2(len(held)) + _PROMISING_BITS:
            return True
        safe = [carrier for carrier, weight in seen if weight]
        found = carriers.read(key, safe) if len(safe) >= PRESENCE_BITS else []
        return any(it.log_p < -_PROMISING_BITS * math.log(2) for it in found)


@holds_text
@lru_cache(maxsize=2)
def _slots(prose: Prose) -> list[Slot]:
    return list(whole_lexicon().slots(prose))


@holds_text
@lru_cache(maxsize=4)
def _glanced(scheme: JudgedScheme, text: str) -> list[Site]:
    """The bits that need no model, and with weight 0 the first bit of each other slot."""
    sites = []
    for slot in _slots(prose_of(text)):
        site = word_site(slot, [slot.hub, *(it.word for it in slot.partners)], scheme.is_anchor)
        safe = sum(not partner.doubt for partner in slot.partners)
        sites.append(site._replace(contexts=site.contexts[: max(safe, 1)], weight=min(safe, 1)))
    return sites
