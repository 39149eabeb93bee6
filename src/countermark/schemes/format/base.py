"""What the character schemes do alike with a text."""

from collections.abc import Iterable, Iterator

from countermark.errors import CapacityError
from countermark.schemes.base import TextScheme

_OPENING = 2000


class CharacterScheme(TextScheme):
    """A scheme that changes characters, and so can mark a stream a piece at a time."""

    def could_hold_mark(self, text: str) -> bool:
        """Asked of every unmarked text, whose opening nearly always settles it."""
        if len(text) > _OPENING and super().could_hold_mark(text[:_OPENING]):
            return True
        return super().could_hold_mark(text)


def hold_until_it_fits(marked: Iterable[tuple[str, int]], needed: int) -> Iterator[str]:
    """Hold the output back until the mark is known to fit.

    `marked` gives each span of output with the capacity seen up to its end.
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
    # Several times faster than one regular expression, and free if the text is Latin-1.
    return any(sign in text for sign in signs)
