"""The homoglyph table of Rizzo et al. (2019), and the spaces that marks are written with."""

import numpy as np

from countermark.text.codepoints import Codes, look_up, table_of

# Each carrier with its homoglyph. The carrier itself is a 0 bit, and the homoglyph a 1.
HOMOGLYPHS = {
    "-": "\u2010",
    ";": "\u037e",
    "C": "\u216d",
    "D": "\u216e",
    "K": "\u212a",
    "L": "\u216c",
    "M": "\u216f",
    "V": "\u2164",
    "X": "\u2169",
    "c": "\u217d",
    "d": "\u217e",
    "i": "\u2170",
    "j": "\u0458",
    "l": "\u217c",
    "v": "\u2174",
    "x": "\u2179",
}

# A space holds three bits: its index here.
SPACES = " \u2000\u2004\u2005\u2008\u2009\u202f\u205f"

# What `unispach` sets beside an ordinary space: hair, six-per-em and thin spaces.
NARROW_SPACES = "\u200a\u2006\u2009"

# What `invisible` sets after an ordinary space: the zero-width non-joiner. LibreOffice would draw a
# zero-width space as a slash.
NON_JOINER = "\u200c"


_ORIGINALS = {glyph: plain for plain, glyph in HOMOGLYPHS.items()} | dict.fromkeys(SPACES, " ")
_FLIPS = table_of({glyph: ord(glyph) ^ ord(plain) for glyph, plain in _ORIGINALS.items()})


def without_homoglyphs(codes: Codes) -> Codes:
    """A copy of `codes` with each of `HOMOGLYPHS` and `SPACES` made plain."""
    return codes ^ look_up(_FLIPS, codes).astype(np.uint32)
