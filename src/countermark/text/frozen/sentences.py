"""Where sentences start and end. Marked text depends on these rules, so they must not change.

A lone line break counts as a space, so wrapping a text at any column moves no boundary.
"""

import re
from collections.abc import Iterator

_CLOSERS = r"\"')\]*_\u2019\u201d\xbb\u300d\u300f\uff09"
_MARKER = re.compile(r"(?:[-*+\u2022]|\d{1,2}[.)]|#{1,6})\s")
# A stop and the space after it, a stop of a script without spaces, or a line break.
_GAP = re.compile(
    rf"(?P<stop>[.!?\u2026\u061f\u0964][{_CLOSERS}]{{0,4}})\s+"
    rf"|(?P<wide>[\u3002\uff01\uff1f]++[{_CLOSERS}]{{0,4}})\s*"
    r"|\n\s*"
)
_ABBREVIATION = re.compile(
    r"(?<![\w'\u2019])(?:[A-HJ-Z]|Mr|Mrs|Ms|Dr|Prof|St|Mt|Jr|Sr|Fig|vs|cf|e\.g|i\.e|et\s+al)\Z"
)


def _ends_sentence(text: str, start: int, gap: re.Match[str]) -> bool:
    breaks, opening = gap[0].count("\n"), _MARKER.match(text, start)
    if gap["wide"] or breaks > 1 or (breaks and opening and opening[0][0] == "#"):
        return True
    if opening and gap.start() < opening.end():
        return False
    if not gap["stop"]:
        # In wrapped prose, a dash or a number may happen to come first on a line.
        line_end = text[max(start, gap.start() - 8) : gap.start()].rstrip(" \t\r*")
        return bool(_MARKER.match(text, gap.end()) and (opening or line_end.endswith(":")))
    if text[gap.end() : gap.end() + 1].islower():
        return False
    return not (gap["stop"] == "." and _ABBREVIATION.search(text, gap.start() - 8, gap.start()))


def _pieces(text: str) -> Iterator[tuple[int, int]]:
    start = len(text) - len(text.lstrip())
    for gap in _GAP.finditer(text, start):
        if _ends_sentence(text, start, gap):
            yield start, gap.end()
            start = gap.end()
    yield start, len(text)


def sentence_spans(text: str) -> list[tuple[int, int]]:
    """Each sentence's (start, end) in characters. Only white space lies between them.

    A heading and each item of a list are sentences too, and a blank line always ends one.
    """
    spans = ((start, start + len(text[start:end].rstrip())) for start, end in _pieces(text))
    return [(start, end) for start, end in spans if start < end]


def sentences(text: str) -> list[str]:
    """The text of each sentence, with every run of white space as one space."""
    return [" ".join(text[start:end].split()) for start, end in sentence_spans(text)]
