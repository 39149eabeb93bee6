"""What the homoglyph and spacing schemes share: marking a stream, and tracing mixed copies."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from typing import Any, Literal

from pydantic import SerializerFunctionWrapHandler, model_serializer

from countermark.errors import CapacityError
from countermark.schemes.base import TextDetector, TextScheme
from countermark.schemes.format.carriers import site_key
from countermark.schemes.format.fountain.equations import Sites
from countermark.schemes.format.tracing import traced
from countermark.schemes.interfaces import Finding, Issued, KeyMaterial, SchemeDetector

_OPENING = 2000
# The log p of a passage that needs no help from the tracing of mixed copies.
_SURE = -30.0


class CharacterScheme(TextScheme):
    """A scheme that changes characters, and so can mark a stream a piece at a time."""

    # `wide` also marks lists, and every script that has spaces. It is a new key's default.
    reach: Literal["narrow", "wide"] = "narrow"

    @classmethod
    def for_new_key(cls, settings: Mapping[str, Any]) -> Mapping[str, Any]:
        return {"reach": "wide", **settings}

    @model_serializer(mode="wrap")
    def _as_stored(self, serialize: SerializerFunctionWrapHandler) -> dict[str, Any]:
        """A profile with no `reach` is narrow, and must keep its bytes and its checksum."""
        return {
            it: value for it, value in serialize(self).items() if (it, value) != ("reach", "narrow")
        }

    @property
    def marks_any_script(self) -> bool:
        return self.reach == "wide"

    @abstractmethod
    def written_sites(self, key: bytes, text: str) -> Sites:
        """The fountain code's sites that a writer sets, with the values that they now hold."""

    def build_detector(self, key: KeyMaterial, issued: Issued) -> SchemeDetector:
        read = partial(self._read_and_trace, key)
        return TextDetector(self.layer_names[-1], read, self.could_hold_mark)

    def _read_and_trace(self, key: KeyMaterial, text: str) -> list[Finding]:
        """What `read` finds, and any further recipients whose copies are mixed into the text."""
        found = self.read(key.keys[-1], text)
        is_one_copy = any(it.named and (it.start, it.end) == (0, len(text)) for it in found)
        if is_one_copy or not self.has_signs(text) or not len(numbers := key.recipients()):
            return found
        mixed = traced(site_key(key.keys[-1]), self.written_sites(key.keys[-1], text), numbers)
        passing = {it.payload for it in found if it.log_p < _SURE}
        return found + [it for it in mixed if it.payload not in passing]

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
