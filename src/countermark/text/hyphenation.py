"""Tell the hyphen of "impor-tant", which a typesetter added at a line's end, from "well-known"'s.

There is no dictionary. The evidence is how the text spells its words elsewhere, and a few common
English word parts. A wrong guess changes only that one word.
"""

import re
from typing import TYPE_CHECKING

import numpy as np

from countermark.text.codepoints import codes_of, text_of

if TYPE_CHECKING:
    from countermark.text.normalize import View

_LONGEST_PART = 40
_WORD = re.compile(r"[^\W\d_]+")
_LAST_WORD = re.compile(r"(?<![^\W\d_])[^\W\d_]+\Z")

# Parts that usually stand beside a real hyphen.
_FIRST_PARTS = re.compile(
    "well|self|non|long|short|high|low|full|half|cross|real|world|large|small|old|best|much|so|"
    "first|second|third|one|two|three|four|five|twenty|thirty|fast|hard|open|user|cost|eco"
)
_SECOND_PARTS = re.compile(
    "based|free|term|known|related|driven|friendly|oriented|specific|level|scale|quality|class|"
    "making|solving|old|year|to|of|and|the|by"
)
# Endings that are no words, and so show that the text was hyphenated.
_ENDINGS = re.compile(
    "(?:ing|[a-z]ing(?<![krs]ing)|[ts]ion|ment|ness|ture|tive|i?ty|[ae]nce|ous|i?cal|tial|ful|ly|"
    "ers?|est|ies|ble|tant|tic|ated|ized?)s?"
)


def dehyphenated(view: "View", hyphens: list[int]) -> "View":
    """Drop those of `hyphens` that break a word. They are offsets of hyphens that ended a line."""
    text = view.text
    broken, halves = [at for at in hyphens if text[at] == "\xad"], {}
    for at in hyphens:
        before = _LAST_WORD.search(text, max(0, at - _LONGEST_PART), at)
        after = _WORD.match(text, at + 1)
        if text[at] == "-" and before and after and (after[0][0].islower() or before[0].isupper()):
            halves[at] = before, after
    if halves:
        broken += _broken_words(text, halves, hyphenated=bool(broken))
    if not broken:
        return view
    dropped = np.sort(broken)
    return view.without(
        dropped - np.arange(len(dropped)), text_of(np.delete(codes_of(text), dropped))
    )


def _broken_words(
    text: str, halves: dict[int, tuple[re.Match[str], re.Match[str]]], *, hyphenated: bool
) -> list[int]:
    in_halves = {half.start() for pair in halves.values() for half in pair}
    words = {it[0].lower() for it in _WORD.finditer(text) if it.start() not in in_halves}
    certain, doubtful = [], []
    for at, (before, after) in halves.items():
        first, second = before[0].lower(), after[0].lower()
        if first + second in words or _ENDINGS.fullmatch(second):
            certain.append(at)
        elif not (
            min(len(first), len(second)) < 2
            or _FIRST_PARTS.fullmatch(first)
            or _SECOND_PARTS.fullmatch(second)
            or (second in words and (first in words or len(second) > 4))
            or "-"
            in (text[before.start() - 1 : before.start()], text[after.end() : after.end() + 1])
        ):
            doubtful.append(at)
    # Most programs break only at real hyphens. One that hyphenates leaves far more of its own.
    return certain + doubtful if certain or hyphenated or len(doubtful) >= 4 else []
