"""Turn look-alike characters back into ASCII where the text around them is Latin."""

import re
from functools import cache
from string import ascii_letters

import numpy as np
from numpy.typing import NDArray

from countermark.text.codepoints import codes_of, text_of
from countermark.text.twins import TWINS

_CYRILLIC = zip(
    "\u0430\u0441\u0501\u0435\u04bb\u0456\u0458\u04cf\u043e\u0440\u051b\u0455\u051d\u0445\u0443"
    "\u0410\u0412\u0421\u0415\u041d\u0406\u0408\u041a\u041c\u041e\u0420\u0405\u0422\u0425\u04ae",
    "acdehijlopqswxyABCEHIJKMOPSTXY",
    strict=True,
)
_GREEK = zip(
    "\u03f2\u03f3\u03bf"
    "\u0391\u0392\u0395\u0397\u0399\u039a\u039c\u039d\u039f\u03a1\u03a4\u03a7\u03a5\u0396",
    "cjoABEHIKMNOPTXYZ",
    strict=True,
)
_FULLWIDTH = ((chr(ord(letter) + 0xFEE0), letter) for letter in ascii_letters)
_ORIGINALS = dict([*_CYRILLIC, *_GREEK, *_FULLWIDTH]) | {twin: c for c, twin in TWINS.items()}

# Alpha, iota, nu, rho and upsilon are also the symbols of science, which models do write.
_SYMBOLS = dict(zip("\u03b1\u03b9\u03bd\u03c1\u03c5", "aivpu", strict=True))

_SUSPECT = re.compile(f"[{''.join(_ORIGINALS | _SYMBOLS)}]")

# Kinds of character. Those from _LATIN up form words; scripts without spaces do not, since
# Latin words touch them directly.
_OTHER, _UNSPACED, _LATIN, _LOOKALIKE, _FOREIGN, _ACCENT = range(6)

# Text is Latin where, within _REACH characters either way, at most one letter in _RATIO is not.
_REACH = 48
_RATIO = 12


def fold_lookalikes(text: str) -> str:
    """Restore Latin words, and words made wholly of look-alikes that stand in Latin text.

    A word with a letter that only another alphabet has is never touched. The length stays the same.
    """
    if not _SUSPECT.search(text):
        return text
    kind_table, original_table = _tables()
    codes = codes_of(text)
    kinds = kind_table.take(codes, mode="clip")

    if any(symbol in text for symbol in _SYMBOLS):
        # Only between two small letters is a symbol surely standing in for a third.
        small = (codes >= ord("a")) & (codes <= ord("z"))
        enclosed = np.flatnonzero(small[:-2] & small[2:] & (kinds[1:-1] == _FOREIGN)) + 1
        kinds[enclosed[np.isin(codes[enclosed], list(map(ord, _SYMBOLS)))]] = _LOOKALIKE

    suspects = np.flatnonzero(kinds == _LOOKALIKE)
    words = np.cumsum(kinds < _LATIN, dtype=np.int32)
    suspects = suspects[~_word_holds(kinds == _FOREIGN, words)[words[suspects]]]
    latin = _word_holds(kinds == _LATIN, words)[words[suspects]]
    if not latin.all():
        latin |= _amid_latin(kinds, suspects)
    if not latin.any():
        return text
    codes[suspects[latin]] = original_table[codes[suspects[latin]]]
    return text_of(codes)


def _word_holds(flags: NDArray[np.bool_], words: NDArray[np.int32]) -> NDArray[np.bool_]:
    """For each word number, whether any of the word's characters is flagged."""
    holds = np.zeros(words[-1] + 1, np.bool_)
    holds[words[flags]] = True
    return holds


def _amid_latin(kinds: NDArray[np.uint8], positions: NDArray[np.intp]) -> NDArray[np.bool_]:
    votes = np.zeros(_ACCENT + 1, np.int8)
    votes[[_LATIN, _LOOKALIKE]] = 1
    votes[[_FOREIGN, _UNSPACED]] = 1 - _RATIO
    totals = np.zeros(len(kinds) + 1, np.int64)
    np.cumsum(votes.take(kinds), out=totals[1:])
    before = totals.take(positions - _REACH, mode="clip")
    return totals.take(positions + _REACH + 1, mode="clip") >= before


@cache
def _tables() -> tuple[NDArray[np.uint8], NDArray[np.uint8]]:
    """Kind and ASCII original of each code point up to U+FFFF, which stands for all above it."""
    characters = np.arange(0x10000, dtype=np.uint32).view("U1")
    letters = np.strings.isalpha(characters)
    kinds = np.full(0x10000, _FOREIGN, np.uint8)
    kinds[:0x0300] = kinds[0x1E00:0x1F00] = _LATIN
    kinds[0x0E00:0x0F00] = kinds[0x1100:0x1200] = kinds[0x2E80:] = _UNSPACED
    kinds[~letters] = _OTHER
    kinds[0x0300:0x0370] = _ACCENT
    kinds[list(map(ord, _ORIGINALS))] = _LOOKALIKE
    originals = np.zeros(0x10000, np.uint8)
    for lookalike, original in (_ORIGINALS | _SYMBOLS).items():
        originals[ord(lookalike)] = ord(original)
    return kinds, originals
