"""What the wording schemes share: writing bits by choosing between wordings, and testing them."""

import math
from abc import abstractmethod
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import islice
from typing import Literal

import numpy as np

from countermark.errors import CapacityError
from countermark.schemes.base import TextScheme
from countermark.schemes.format import carriers
from countermark.schemes.format.carriers import Carrier
from countermark.schemes.interfaces import Finding
from countermark.schemes.payload import Payload
from countermark.schemes.wording.sites import Site
from countermark.stats.corrections import DEFAULT_ALPHA, Bonferroni, best_of
from countermark.stats.nulls import log_lattice_tail
from countermark.text.caches import holds_text
from countermark.text.frozen.english import Change, Prose

# The default threshold takes 15 bits. The rest allows for a ring of 29 keys, or one spoiled bit.
PRESENCE_BITS = 20
# The search for payloads and stretches gets this much of the false-positive rate. Carriers are
# scarce, so the rest goes to the one test that has no search to pay for.
_SEARCH_SHARE = 1 / 8
# Beside a payload: for that share, and because the bits that a text yields vary with the key.
_SPARE_BITS = 6
# A change may open a new site nearby, which is then set in its turn.
_ROUNDS = 3


class WordingScheme(TextScheme):
    """Marking a marked text replaces the old mark of the same scheme."""

    # Names the word lists, rules and models on which the key's marks depend.
    edition: Literal[1] = 1

    @property
    def layer_names(self) -> tuple[str, ...]:
        return ("wording",)

    @abstractmethod
    def sites(self, prose: Prose) -> Iterable[Site]:
        """In order. They depend on no key, and a choice at one should not disturb the others."""

    def is_worth_reading(self, key: bytes, text: str) -> bool:
        """A cheap look, which may spare the reader a model."""
        return True

    def permitted(self, prose: Prose, changes: Sequence[Change]) -> Iterable[Change]:
        """What the writer makes of the changes that the key asks for."""
        return changes

    def capacity(self, text: str) -> int:
        return mean_bits(self._writable(text))

    def could_hold_mark(self, text: str) -> bool:
        return mean_bits(_survey(self, text)) >= PRESENCE_BITS

    def bits_needed(self, payload: Payload | None) -> int:
        return carriers.bits_needed(payload) + _SPARE_BITS if payload else PRESENCE_BITS

    def embed(self, key: bytes, chunks: Iterable[str], payload: Payload | None) -> Iterator[str]:
        marked, needed = "".join(chunks), self.bits_needed(payload)
        if (available := self.capacity(marked)) < needed:
            raise CapacityError(needed, available)
        tried: set[tuple[str, ...]] = set()
        for _ in range(_ROUNDS):
            sites = [site for site in self._writable(marked) if site.contexts not in tried]
            tried.update(site.contexts for site in sites)
            if not (changes := _changes(key, sites, payload)):
                break
            marked = prose_of(marked).changed(self.permitted(prose_of(marked), changes))
        # Some changes are refused and a few disturb another site, so only reading back proves it.
        if not any(
            found.log_p < math.log(DEFAULT_ALPHA) and found.payload == payload
            for found in self.read(key, marked)
        ):
            log_p = _presence(key, self._writable(marked), payload)
            raise CapacityError(needed, min(int(-log_p / math.log(2)), needed - 1))
        yield marked

    def read(self, key: bytes, text: str) -> list[Finding]:
        if not self.is_worth_reading(key, text):
            return []
        prose, sites = prose_of(text), _survey(self, text)
        # Marking skips what stands behind ">", but a reply puts a whole marked text there.
        parts = [[it for it in sites if it.sentence.replied == side] for side in (False, True)]
        parts = [it for it in parts if len(it) >= min(PRESENCE_BITS, max(1, *map(len, parts)))]
        findings = []
        for found in (found for part in parts for found in _findings(key, part)):
            start, end = prose.source_span(found.start, found.end)
            findings.append(replace(found.corrected(best_of(len(parts))), start=start, end=end))
        return findings

    def _writable(self, text: str) -> list[Site]:
        return [site for site in _survey(self, text) if not site.sentence.replied]


def _changes(key: bytes, sites: Sequence[Site], payload: Payload | None) -> list[Change]:
    contexts = [Carrier(context) for site in sites for context in site.contexts]
    bits = iter(carriers.wanted(key, contexts, payload))
    wanted = [[*islice(bits, len(site.contexts)), 0].index(0) for site in sites]
    return [it.options[n] for it, n in zip(sites, wanted, strict=True) if n != it.chosen]


def _findings(key: bytes, sites: Sequence[Site]) -> list[Finding]:
    held = [carrier for site in sites if site.weight for carrier in site.carriers]
    # The search takes milliseconds, and with fewer bits than this it could prove nothing.
    searched = carriers.read(key, held) if len(held) >= PRESENCE_BITS else []
    searched = [found.corrected(Bonferroni().share(_SEARCH_SHARE)) for found in searched]
    whole = Finding(sites[0].sentence.start, sites[-1].sentence.end, _presence(key, sites))
    whole = whole.corrected(Bonferroni().share(1 - _SEARCH_SHARE))
    return searched if any(it.log_p < whole.log_p for it in searched) else [whole]


def _presence(key: bytes, sites: Sequence[Site], payload: Payload | None = None) -> float:
    """Exact: under a random key, each distinct context agrees like a fair coin of its own."""
    weighted = [(it, site.weight) for site in sites if site.weight for it in site.carriers]
    firsts = {carrier.context: (carrier, weight) for carrier, weight in reversed(weighted)}.values()
    wanted = carriers.wanted(key, [carrier for carrier, _ in firsts], payload)
    total = sum(w for (carrier, w), bit in zip(firsts, wanted, strict=True) if carrier.value == bit)
    counts = Counter(weight for _, weight in firsts)
    draws = [(np.array([0, w]), np.array([0.5, 0.5]), count) for w, count in counts.items()]
    return log_lattice_tail(draws, total)


def mean_bits(sites: Iterable[Site]) -> int:
    """Over keys. A site's later bits are reached only if its earlier ones are 1."""
    shares = {context: 0.5**n for site in sites for n, context in enumerate(site.contexts)}
    return int(sum(shares.values()))


# Every key reads the same sites, and marking asks for them several times.
prose_of = holds_text(lru_cache(maxsize=2)(Prose))


@holds_text
@lru_cache(maxsize=8)
def _survey(scheme: WordingScheme, text: str) -> list[Site]:
    return list(scheme.sites(prose_of(text)))
