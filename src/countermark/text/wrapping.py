"""Rejoin lines that an editor or mail program broke at a fixed column."""

import re
from itertools import repeat

import numpy as np
from numpy.typing import NDArray

from countermark.text.codepoints import codes_of
from countermark.text.view import View

_SHORTEST_FULL_LINE = 30
_LONGEST_FULL_LINE = 132

# What opens a list item, heading, table row, fence or rule.
_BLOCK = r"(?:[-*+\u2022]|\d{1,2}[.)]|[a-z][.)]|#{1,6})[ \t]|\||```|~~~|---|===|\*\*\*"
_BLOCK_START = re.compile(_BLOCK)

# The sign of wrapping, which models do not show: a long line of prose (no symbols of code)
# stops in mid-sentence, and the next goes on without a capital.
_MID_SENTENCE_BREAK = re.compile(
    rf"\n(?<=[^\n=(){{}}\[\]_#|<>]{{{_SHORTEST_FULL_LINE}}}\n)"
    r"(?:(?<=[\w,-]\n)|(?<=[\w,] \n))"
    rf"(?=[ \t]*+(?!{_BLOCK})[^\W\d_A-Z\u0391-\u03a9\u0400-\u042f])"
)


def unwrap(view: View) -> View:
    """Join each line to the next where the next one's first word would not have fitted on it.

    Text that shows no sign of wrapping comes back as it is.
    """
    text = view.text
    signs = list(map(re.Match.start, _MID_SENTENCE_BREAK.finditer(text)))
    if not signs:
        return view

    # From here on, arrays hold one entry for each break between two lines that are not blank.
    codes = codes_of(text)
    ink = np.flatnonzero(codes > ord(" "))
    newlines = np.flatnonzero(codes == ord("\n"))
    ink_before = ink.searchsorted(newlines)
    inked_lines = np.diff(ink_before, prepend=0, append=len(ink)) > 0
    inner = inked_lines[:-1] & inked_lines[1:]
    line_starts = np.append(0, newlines[:-1] + 1)[inner]
    last, first = ink[ink_before[inner] - 1], ink[ink_before[inner]]
    lengths = last + 1 - line_starts

    surely_wrapped = np.isin(newlines[inner], signs) & (lengths <= _LONGEST_FULL_LINE)
    if not surely_wrapped.any():
        return view
    # A little under the true column, and not misled by a few lines wrapped at another.
    width = np.median(lengths[surely_wrapped])

    blanks = np.append(np.flatnonzero(codes <= ord(" ")), len(codes))
    unspaced = _is_unspaced(codes[last]) | _is_unspaced(codes[first])
    next_word = np.where(unspaced, 1, blanks[blanks.searchsorted(first)] - first)
    full = (lengths + 1 + next_word >= width) & (abs(lengths - width) < width / 2)
    join = surely_wrapped | full

    # Wrapping a wrapped quote again leaves a stub of a word or two after each full line.
    characters = codes.view("U1")
    runs_on = np.strings.isalpha(characters[last]) & np.strings.islower(characters[first])
    join[1:] |= join[:-1] & runs_on[1:] & (newlines[inner][:-1] + 1 == line_starts[1:])

    join &= codes[line_starts] != ord("#")
    blocks = map(_BLOCK_START.match, repeat(text), first[join].tolist())
    join[np.flatnonzero(join)] = ~np.fromiter(map(bool, blocks), np.bool_)

    in_word = (codes[last] == ord("-")) & (codes[last - 1] > ord(" ")) & (codes[last + 1] != 32)
    spaced = ~(in_word | unspaced)
    codes[last[join & spaced] + 1] = ord(" ")
    edges = np.zeros(len(codes), np.int8)
    edges[(last + 1 + spaced)[join]] += 1
    edges[first[join]] -= 1
    return view.with_codes(codes, drop=edges.cumsum(dtype=np.int8) > 0)


def _is_unspaced(codes: NDArray[np.uint32]) -> NDArray[np.bool_]:
    """Chinese and Japanese are broken between any two characters."""
    return ((codes >= 0x2E80) & (codes < 0xA000)) | ((codes >= 0xFF00) & (codes < 0xFFF0))
