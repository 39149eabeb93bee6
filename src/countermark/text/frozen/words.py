"""Which characters a mark may change: the words of prose, and the spaces between.

The narrow rules take Latin script outside lists. The *wide* ones take every script, and lists.
Every rule reads the text with its homoglyphs undone, so marking never changes the answer.
Characters are classed by fixed ranges or by Unicode 3.2, which ships with every Python.
"""

import string
import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import NDArray

from countermark.kernels.jit import kernel
from countermark.text.codepoints import Codes, codes_of, look_up, table_of, text_of
from countermark.text.frozen.homoglyphs import NON_JOINER, SPACES, without_homoglyphs
from countermark.text.frozen.markup import MarkupScanner, Span

PIECE_LENGTH = 1 << 16
LONGEST_WORD = 32

Offsets = NDArray[np.intp]
Mask = NDArray[np.bool_]


def _between(first: int, last: int) -> str:
    return "".join(map(chr, range(first, last + 1)))


_OTHER, _BLANK, _LOWER, _UPPER, _ACCENTED, _ACCENT, _OPEN, _STOP, _HYPHEN, _FREE = range(10)
_KIND_COUNT = 10
_KINDS = table_of(
    {
        " \t\n\r\f\v\x85\xa0\u2028\u2029\u3000" + _between(0x2000, 0x200A): _BLANK,
        string.ascii_lowercase: _LOWER,
        string.ascii_uppercase: _UPPER,
        _between(0xC0, 0x24F) + _between(0x1E00, 0x1EFF): _ACCENTED,
        "\xd7\xf7": _OTHER,
        _between(0x300, 0x36F): _ACCENT,
        "(\xa1\xbf": _OPEN,
        ".,;:!?)": _STOP,
        "-": _HYPHEN,
        "'\"*\xab\xbb\u2013\u2014\u2026" + _between(0x2018, 0x201F): _FREE,
        "\xad\u200b\u2060\ufeff": _FREE,
    }
)

# The wide rules also know other scripts' stops and quotation marks, and the joiners in their words.
_WIDE_STOPS = "\u055d\u0589\u060c\u061b\u061f\u06d4\u0964\u0965\u0387\u1362\u1363\u3001\u3002"
_WIDE_FREE = "\u05be\u05f3\u05f4\u200c\u200d\u200e\u200f"
# A word is known by its ASCII letters, so each letter of another script stands for one of these.
# None of them has a homoglyph that the fountain code writes.
_STAND_INS = "abefghjkmnopqrstuwyz"


@cache
def _wide_tables() -> tuple[NDArray[np.uint16], NDArray[np.uint16]]:
    """Each character's kind under the wide rules, and its stand-in or 0."""
    kinds, stand_ins, database = _KINDS.copy(), np.zeros_like(_KINDS), unicodedata.ucd_3_2_0
    # The blocks between these hold symbols, and look-alikes such as the Kelvin sign.
    for code in (*range(0x370, 0x1E00), *range(0x1F00, 0x2000), *range(0x3040, 0x3190)):
        if (category := database.category(chr(code))[0]) in "LM":
            kinds[code] = _ACCENTED
        # As in Latin script, neither case nor a letter with an accent may count.
        if category == "L" and len(database.normalize("NFD", chr(code))) == 1:
            stand_ins[code] = ord(_STAND_INS[_without_case(code) % len(_STAND_INS)])
    # Chinese characters and Korean syllables.
    for first, end in ((0x4E00, 0xA000), (0xAC00, 0xD7A4)):
        kinds[first:end] = _ACCENTED
        stand_ins[first:end] = codes_of(_STAND_INS)[np.arange(first, end) % len(_STAND_INS)]
    kinds[codes_of(_WIDE_STOPS)], kinds[codes_of(_WIDE_FREE)] = _STOP, _FREE
    return kinds, stand_ins


def _without_case(code: int) -> int:
    """The small letter of a Greek, Cyrillic or Armenian capital, and sigma for a final sigma."""
    shifts = (0x391, 0x3A9, 32), (0x3C2, 0x3C2, 1), (0x400, 0x40F, 80), (0x410, 0x42F, 32)
    return code + sum(
        by for first, last, by in (*shifts, (0x531, 0x556, 48)) if first <= code <= last
    )


def are_letters(codes: Codes) -> Mask:
    """Which characters are letters under the wide rules, or marks on one."""
    kinds = look_up(_wide_tables()[0], without_homoglyphs(codes))
    return (kinds >= _LOWER) & (kinds <= _ACCENT)


_HAS_LETTER, _NOT_PROSE = 1, 2


def _pair_flags() -> NDArray[np.uint8]:
    """[previous kind, kind]: what two adjacent characters say about the word that they are in."""
    letters = [_LOWER, _UPPER, _ACCENTED]
    flags = np.zeros((_KIND_COUNT, _KIND_COUNT), np.uint8)
    flags[:, letters] = _HAS_LETTER
    flags[:, _OTHER] = _NOT_PROSE  # digits, symbols, other scripts
    flags[_STOP, letters] = _NOT_PROSE  # example.org
    flags[letters, _OPEN] = _NOT_PROSE  # print()
    flags[_LOWER, _UPPER] = _NOT_PROSE  # camelCase
    flags[_BLANK, _HYPHEN] = _NOT_PROSE  # --flag
    return flags


_PAIR_FLAGS = _pair_flags()


@dataclass(frozen=True)
class Piece:
    """Up to `PIECE_LENGTH` characters from `offset` in a text, and the prose words in them."""

    offset: int
    codes: Codes
    # `codes` with homoglyphs undone, and 0 for a letter under a combining accent. The wide rules
    # put an ASCII letter in place of each one of another script.
    skeleton: Codes
    word_starts: Offsets
    word_ends: Offsets
    # For each word: whether it lies in code, data or markup.
    in_markup: Mask

    def editable(self) -> Mask:
        """For each character: whether a mark may change it."""
        starts, ends = self.word_starts[~self.in_markup], self.word_ends[~self.in_markup]
        edges = np.zeros(len(self.codes) + 1, np.bool_)
        edges[starts] = edges[ends] = True
        mask = np.logical_xor.accumulate(edges[:-1])
        gaps = ends[:-1][starts[1:] - ends[:-1] == 1]
        mask[gaps] = self.skeleton[gaps] == ord(" ")
        return mask


def pieces(chunks: Iterable[str], *, wide: bool = False) -> Iterator[Piece]:
    """Cut a stream at places that depend on the text alone, and find the words of each piece."""
    markup = MarkupScanner(lists_are_prose=wide)
    kind_of, stand_ins = _wide_tables() if wide else (_KINDS, None)
    offset, starts_in_word = 0, False
    for text in recut(chunks):
        codes = codes_of(text)
        skeleton = without_homoglyphs(codes)
        kinds = np.full(len(codes) + 2, _BLANK, np.uint16)
        kinds[1:-1] = look_up(kind_of, skeleton)
        for _ in range(3 if wide and NON_JOINER in text else 0):
            # After a blank it belongs to the gap. Persian also has it inside words.
            kinds[1:-1][(codes == ord(NON_JOINER)) & (kinds[:-2] == _BLANK)] = _BLANK
        starts, ends = _words(kinds, starts_in_word)
        in_markup = _touched(starts, ends, markup.spans(text_of(skeleton)))
        if stand_ins is not None:
            np.copyto(skeleton, own := look_up(stand_ins, skeleton), where=own > 0)
        skeleton[kinds[2:] == _ACCENT] = 0
        yield Piece(offset, codes, skeleton, starts, ends, in_markup)
        offset, starts_in_word = offset + len(codes), bool(kinds[-2] != _BLANK)


def recut(chunks: Iterable[str]) -> Iterator[str]:
    """The same text, cut at places that do not depend on where the chunks were cut."""
    waiting: list[str] = []
    length = 0
    for chunk in chunks:
        waiting.append(chunk)
        length += len(chunk)
        if length > PIECE_LENGTH:
            text, at = "".join(waiting), 0
            while len(text) - at > PIECE_LENGTH:
                window = text[at : at + PIECE_LENGTH]
                cut = window.rfind("\n") + 1 or max(map(window.rfind, SPACES)) + 1 or PIECE_LENGTH
                yield window[:cut]
                at += cut
            waiting, length = [text[at:]], len(text) - at
    if length:
        yield "".join(waiting)


@kernel
def _words(kinds: NDArray[np.uint16], starts_in_word: bool) -> tuple[Offsets, Offsets]:
    """The starts and ends of the prose words. `kinds` has a blank added at each end.

    The loop is branch-free, for speed.
    """
    starts, ends = np.empty(len(kinds) // 2, np.intp), np.empty(len(kinds) // 2, np.intp)
    count = start = 0
    flags = _NOT_PROSE * starts_in_word
    for at in range(len(kinds) - 1):
        blank = kinds[at + 1] == _BLANK
        flags |= _PAIR_FLAGS[kinds[at], kinds[at + 1]]
        starts[count], ends[count] = start, at
        count += blank & (flags == _HAS_LETTER) & (at - start <= LONGEST_WORD)
        flags, start = 0 if blank else flags, at + 1 if blank else start
    return starts[:count], ends[:count]


def _touched(starts: Offsets, ends: Offsets, spans: list[Span]) -> Mask:
    """[words]: whether each word overlaps any of the spans."""
    span_starts, span_ends = np.array(spans, np.intp).reshape(-1, 2).T
    opened = np.bincount(ends.searchsorted(span_starts, "right"), minlength=len(starts) + 1)
    closed = np.bincount(starts.searchsorted(span_ends), minlength=len(starts) + 1)
    return np.cumsum(opened - closed)[:-1] > 0
