"""A place with several wordings, and the bits that the choice among them carries."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from countermark.schemes.format.carriers import Carrier
from countermark.schemes.wording.slots import Slot
from countermark.text.frozen.english import Change, Sentence


class Site(NamedTuple):
    """The first bit says whether option 0 is passed over, the next whether option 1 is, and so on.

    So two options carry one bit, three carry one and a half on average, and none reach two.
    """

    sentence: Sentence
    # One for each option but the last.
    contexts: tuple[str, ...]
    options: tuple[Change, ...]
    chosen: int
    # How much its bits count towards presence.
    weight: int = 1

    @property
    def carriers(self) -> list[Carrier]:
        start, end, _ = self.options[0]
        return [
            Carrier(context, 1, int(self.chosen > option), start, end)
            for option, context in enumerate(self.contexts[: self.chosen + 1])
        ]


def word_site(slot: Slot, words: Sequence[str], is_anchor: Callable[[str], bool]) -> Site:
    """The anchor lets the same words carry new bits in each new place."""
    anchor = slot.nearest(is_anchor)
    contexts = tuple(f"{word}|{anchor}" for word in words[:-1])
    return Site(slot.sentence, contexts, tuple(map(slot.change, words)), words.index(slot.word))
