"""Which stand-ins a masked language model accepts, judged so that the reader gets the same answer.

All of a sentence's doubtful slots are hidden at once, and the others are given their hub. The model
therefore sees the same input before and after marking, whichever words were chosen.
"""

from collections.abc import Iterator, Sequence
from itertools import groupby

from countermark.nlp.masked_lm import MASK, Blank, masked_model
from countermark.schemes.wording.slots import Partner, Slot

# By the table's doubt, in nats: how far from the hub a word may be, and how unlikely either.
_WIDEST_GAP = {1: 6.0, 2: 4.0, 3: 2.5}
_FLOOR = {1: -12.0, 2: -8.5, 3: -6.0}
# The model cannot score a phrase or an omission, so there the hub must be this likely.
_HUB_FLOOR = {1: -3.0, 2: -0.7, 3: -0.2}


def infills(slots: Sequence[Slot]) -> Iterator[tuple[Slot, list[str]]]:
    """Each slot whose own word is one of several that fit, with those in the table's order."""
    sentences = (list(them) for _, them in groupby(slots, lambda it: it.sentence.start))
    masked = [_masked(them) for them in sentences if any(map(_is_doubtful, them))]
    blanks = masked_model().blanks(masked) if masked else iter(())
    for slot in slots:
        blank = next(blanks) if _is_doubtful(slot) else None
        words = [slot.hub, *(it.word for it in slot.partners if _fits(blank, slot.hub, it))]
        if len(words) > 1 and slot.word in words:
            yield slot, words


def _is_doubtful(slot: Slot) -> bool:
    return any(partner.doubt for partner in slot.partners)


def _fits(blank: Blank | None, hub: str, partner: Partner) -> bool:
    word, doubt = partner.word, partner.doubt
    if blank is None or not doubt:
        return True
    if len(word.split()) != 1:
        return masked_model().log_probability(blank, hub) >= _HUB_FLOOR[doubt]
    low, high = sorted(masked_model().log_probability(blank, it) for it in (hub, word))
    return low >= _FLOOR[doubt] and high - low <= _WIDEST_GAP[doubt]


def _masked(slots: list[Slot]) -> list[str]:
    tokens = list(slots[0].sentence.tokens)
    for slot in reversed(slots):
        tokens[slot.at : slot.until] = [MASK if _is_doubtful(slot) else slot.hub]
        # "A" or "an" would give away the hidden word's first sound, and changes with it.
        if slot.follows_article:
            tokens[slot.at - 1] = "the"
    return tokens
