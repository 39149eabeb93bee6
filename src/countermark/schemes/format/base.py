"""What the homoglyph and spacing schemes share: marking a stream without losing any of it."""

from collections.abc import Iterable, Iterator

from countermark.errors import CapacityError
from countermark.schemes.base import TextScheme

_OPENING = 2000


class CharacterScheme(TextScheme):
    """A scheme that changes characters, and so can mark a stream a piece at a time."""

    def could_hold_mark(self, text: str) -> bool:
        """Whether the text is long enough to be marked. Its opening usually answers that."""
        if len(text) > _OPENING and super().could_hold_mark(text[:_OPENING]):
            return True
        return super().could_hold_mark(text)


def hold_until_it_fits(marked: Iterable[tuple[str, int]], needed: int) -> Iterator[str]:
    """Yield the marked text only once it is known to hold `needed` bits.

    `marked` gives each piece of output with the capacity, in bits, up to its end. If the text ends
    too soon, `CapacityError` is raised and nothing was yielded.
    """
    held: list[str] = []
    available = 0
    for text, available in marked:
        held.append(text)
        if available >= needed:
            yield from held
            held.clear()
    if available < needed:
        raise CapacityError(needed, available)


def holds_any(text: str, signs: Iterable[str]) -> bool:
    """Whether any of the strings `signs` occurs in the text."""
    # Several times faster than one regular expression, and free if the text is Latin-1.
    return any(sign in text for sign in signs)
