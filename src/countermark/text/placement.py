"""Where a document's words stand: the gaps between them, and their boxes in an image of a page.

`files` measures these, and the layout scheme compares a leak's with those of its original.
A word is what moves as one. In a script without spaces, that is a character or a syllable.
"""

import hashlib
import re
import unicodedata
import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from countermark.kernels.arrays import Floats, Ints, Words
from countermark.text.extracted import Gray
from countermark.text.frozen.homoglyphs import HOMOGLYPHS

# How far a word moves, in ems: a quarter of a point in 10-point type.
SHIFT = 0.025
# The size of a page's usual type in its image, in pixels.
EM_PIXELS = 16
# Opens each entry of `unread` that says how a layout compares with the originals.
UNREAD_LAYOUT = "the layout: "

# An invisible character beside a space, as a character mark may leave, is no word of its own.
_UNSPACED = re.compile(
    r"[\u200b-\u200f\u2060-\u2064\ufeff]*[^\s\u200b-\u200f\u2060-\u2064\ufeff]\S*"
)
_PLAIN_LETTERS = str.maketrans({glyph: plain for plain, glyph in HOMOGLYPHS.items()})
_ODD = np.uint64(0x9E3779B97F4A7C15)


def stands_alone(character: str) -> bool:
    """Whether a word may start here with no space before it: Chinese, Japanese, Thai and Lao."""
    if character < "\u0e00":
        return False
    if character < "\u0f00":
        return unicodedata.category(character) == "Lo" and character not in "\u0e33\u0eb3"
    is_hangul = "\uac00" <= character <= "\ud7a3" or character <= "\u11ff"
    is_wide = unicodedata.east_asian_width(character) == "W"
    return is_wide and not is_hangul and unicodedata.category(character) == "Lo"


def word_spans(text: str) -> list[tuple[int, int]]:
    """Where each word of a text starts and ends."""
    spans: list[tuple[int, int]] = []
    for found in _UNSPACED.finditer(text):
        first, end = found.span()
        inner = () if found[0].isascii() else range(first + 1, end)
        starts = [first, *(at for at in inner if stands_alone(text[at]))]
        spans += zip(starts, [*starts[1:], end], strict=True)
    return spans


class Page(NamedTuple):
    """An image of an unmarked page, turned so that its lines run across.

    `boxes` [words, 4] holds left, top, right and bottom in pixels, and `numbers` each word's place
    in the document. `steps` says how many pixels to the right a word goes when it moves forward.
    """

    image: Gray
    boxes: Floats
    numbers: Ints
    steps: Floats


@dataclass(frozen=True, eq=False, repr=False)
class Spacing:
    """A document's words in order, with the gap after each in ems, or NaN if it is not known.

    A run of known gaps is part of one line.
    """

    words: list[str]
    gaps: Floats

    @cached_property
    def _letters(self) -> Words:
        """A hash of each word that survives printing, which may reverse or join its letters."""
        hashes = {word: zlib.crc32(_sorted_letters(word)) for word in set(self.words)}
        return np.array([hashes[word] for word in self.words], np.uint64)

    @cached_property
    def _names(self) -> Words:
        """A hash of the two words on each side of a gap, in either direction, and of its repeat."""
        padded = np.pad(self._letters, (1, 2))
        before, after = padded[1:-2] * _ODD + padded[:-3], padded[2:-1] * _ODD + padded[3:]
        names = np.minimum(before, after) * _ODD * _ODD + np.maximum(before, after) * _ODD
        order = names.argsort(kind="stable")
        repeats = np.arange(len(names)) - names[order].searchsorted(names[order])
        names[order] += repeats.astype(np.uint64)
        return names

    def shared_gaps(self, other: "Spacing") -> tuple[Ints, Ints]:
        """The gaps that stand between the same words here and in `other`, as an index into each."""
        _, here, there = np.intersect1d(self._names, other._names, return_indices=True)
        inside = (here < len(self.words) - 1) & (there < len(other.words) - 1)
        return here[inside], there[inside]

    def places_in(self, other: "Spacing") -> tuple[Ints, Ints]:
        """Each word's number in `other` or -1, and 1 or -1 as their orders agree around it."""
        here, there = self.shared_gaps(other)
        agree = self._letters[here] == other._letters[there]
        numbers, orders = np.full((2, len(self.words)), -1)
        numbers[here], numbers[here + 1] = there + ~agree, there + agree
        orders[here] = orders[here + 1] = np.where(agree, 1, -1)
        return numbers, orders


class Movable(ABC):
    """A file that is parsed once, and can then be saved many times with its words moved."""

    name: str
    data: bytes
    spacing: Spacing
    # Whether its lines are broken anew by each program that shows it.
    flows: bool

    @property
    def capacity(self) -> int:
        """How many bits it holds: one for each word that can move."""
        return len(self.spacing.words)

    @cached_property
    def digest(self) -> bytes:
        """Differs if the file does, or if it was cut into other words."""
        words = "\n".join(self.spacing.words).encode(errors="replace")
        return hashlib.sha256(self.data).digest() + hashlib.sha256(words).digest()

    @abstractmethod
    def moved(self, signs: Ints) -> bytes:
        """The file with each word moved one step: forward for 1, and back for -1."""

    @abstractmethod
    def pages(self) -> Iterator[Page]:
        """The unmarked pages that hold words. There are none if nothing here can draw them."""

    def spacing_as_a_leak(self) -> Spacing:
        """Its spacing if its words may have been moved already, which narrows some gaps."""
        return self.spacing

    def sample(self, copy: bytes) -> list[Gray]:
        """A few pages of a moved copy, if only a drawing can show that its words are seen."""
        return []


class Layout(ABC):
    """The layout of a file that is being searched. Nothing is measured until it is asked for."""

    @abstractmethod
    def may_be_moved(self) -> bool:
        """False if the file itself shows that no word was moved, whatever its original was."""

    @abstractmethod
    def spacing(self) -> Spacing | None:
        """None unless the file says where its words stand."""

    @abstractmethod
    def pictures(self) -> Iterator[Gray]:
        """Its first pages, if it has any."""

    @abstractmethod
    def recognised_spacing(self) -> Spacing | None:
        """A picture's spacing by OCR, which is slow and rough."""


def _sorted_letters(word: str) -> bytes:
    letters: Iterator[str] = filter(str.isalnum, unicodedata.normalize("NFKD", word).casefold())
    letters = (it.translate(_PLAIN_LETTERS) for it in letters)
    return "".join(sorted(letters)).encode()
