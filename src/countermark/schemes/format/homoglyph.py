"""Marks finished text by swapping characters for others that look the same."""

from collections.abc import Iterable, Iterator
from typing import ClassVar, Literal

from countermark.schemes.base import Finding, TextScheme
from countermark.schemes.format import positional
from countermark.schemes.payload import Payload
from countermark.text.codepoints import codes_of, text_of, without_twins


def restore(text: str) -> str:
    """Undo every twin in Rizzo's table, the author's own included. The length stays the same."""
    return text_of(without_twins(codes_of(text)))


class Homoglyph(TextScheme):
    """Marking a marked text replaces the old mark."""

    name: ClassVar[str] = "homoglyph"

    code: Literal["fountain", "positional"] = "fountain"

    @property
    def layer_names(self) -> tuple[str, ...]:
        return ("characters",)

    def capacity(self, text: str) -> int:
        return positional.capacity(text)

    def bits_needed(self, payload: Payload | None) -> int:
        return positional.bits_needed(payload)

    def embed(self, key: bytes, chunks: Iterable[str], payload: Payload | None) -> Iterator[str]:
        return positional.embed(key, chunks, payload)

    def read(self, key: bytes, text: str) -> list[Finding]:
        if not any(stand_in in text for stand_in in positional.STAND_INS):
            return []
        return positional.read(key, text)
