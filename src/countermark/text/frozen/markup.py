"""Finds code, data and markup that spans several words: Markdown, HTML, JSON and TeX.

The rules lean towards covering too much, which costs only capacity.
"""

import re
from collections.abc import Iterator
from functools import lru_cache

Span = tuple[int, int]

_LONE_CR = re.compile(r"\r(?!\n)")
_BULLET = r"(?:[-+*\u2022]|[0-9]{1,9}[.)])[ \t]"
_MARGIN = r"\n\ufeff?(?:[ ]{0,3}>[ ]?){0,8}"


def _whole_lines(list_opening: str) -> re.Pattern[str]:
    return re.compile(
        rf"""{_MARGIN}(?:
            (?:[ ]{{4}} | [ ]{{0,3}}(?:\t | {list_opening} | [\#|] | \$[ ] | \[[^\]\n]*\]:))[^\n]*
          | (?<=>>>[ ])[^\n]*
        )""",
        re.VERBOSE,
    )


_WHOLE_LINE = _whole_lines(_BULLET)
# Where lists are prose, an item is still left alone if it is a heading, a prompt or code.
_WHOLE_LINE_BUT_LISTS = _whole_lines(rf"{_BULLET}(?:[ ]{{4}} | \# | \$[ ])")
_UNDERLINE = re.compile(r"\n(?:==+|--+)[ \r]*(?=\n|\Z)")

# Each branch starts with a literal, so that the search skips plain prose at full speed.
_OPENER = re.compile(
    rf"""\n[\ufeff \t>]*(?:{_BULLET})?(?:`{{3,}}(?![^\n`]*`)|~{{3,}})
    | \n\ufeff?---(?=\r?\n[A-Za-z_]+:)
    | `(?<!\\`)`* | \$\$ | \$(?=[A-Za-z\\]) | \{{ | \[
    | <(?ai:(?:pre|code|script|style|textarea|kbd)\b) | <!-- | <(?=[A-Za-z/!?])""",
    re.VERBOSE,
)
# Every opener holds one of these, and looking for them is far faster still.
_OPENING_SIGNS = (*"`${[<~", "---")

_FENCE_AHEAD = r"(?=\n[ \t>]*(?:```|~~~))"
_PARAGRAPH_END = rf"(?=\n[ \t\r>]*\n)|{_FENCE_AHEAD}"

# Brackets outlive a blank line unless prose follows it, since JSON may hold blank lines.
_IN_BRACKETS = re.compile(
    rf"""(?P<string>"(?:[^"\\\n]|\\.)*"?)
    | (?P<open>[\[{{])
    | (?P<close>\]\((?:[^()\n]|\([^()\n]*\))*\) | [\]}}])
    | (?=\n[ \t\r]*\n[^ \t\r\n"\[\]{{}}]) | {_FENCE_AHEAD}""",
    re.VERBOSE,
)
# How a closer's named groups change the depth. Any other match ends the span.
_NESTING = {"string": 0, "open": 1, "close": -1}


@lru_cache(maxsize=64)
def _closer(opener: str) -> re.Pattern[str]:
    """The pattern that ends what `opener` began."""
    if opener in "[{":
        return _IN_BRACKETS
    if opener.endswith("---"):  # YAML front matter
        return re.compile(rf"\n---|{_PARAGRAPH_END}")
    if opener.startswith("\n"):
        mark = opener[-1]
        length = len(opener) - len(opener.rstrip(mark))
        return re.compile(rf"\n[ \t>]*{mark}{{{length},}}[ \t\r]*(?=\n|\Z)")
    if opener == "<!--":
        return re.compile("-->")
    if opener == "<":
        return re.compile(rf""">|(?P<string>="[^"]*"|='[^']*')|{_PARAGRAPH_END}""")
    if opener.startswith("<"):
        return re.compile(f"(?ai)</{opener[1:]}>")
    mark = re.escape(opener[0])
    return re.compile(rf"(?<!{mark}){mark}{{{len(opener)}}}(?!{mark})|{_PARAGRAPH_END}")


class MarkupScanner:
    """Reads one text piece by piece, and remembers what is still open at the end of each."""

    def __init__(self, *, lists_are_prose: bool = False) -> None:
        self._whole_line = _WHOLE_LINE_BUT_LISTS if lists_are_prose else _WHOLE_LINE
        self._lead = "\n"
        self._closer: re.Pattern[str] | None = None
        self._depth = 0

    def spans(self, piece: str) -> list[Span]:
        """The spans of `piece` that are not prose. They may overlap."""
        piece = _LONE_CR.sub("\n", piece) if "\r" in piece else piece
        text, shift = self._lead + piece, len(self._lead)
        lines = [line.span() for line in self._whole_line.finditer(text)]
        if text.endswith("\n"):
            self._lead = "\n"
        else:
            # A covered line that goes on in the next piece is reopened there as a heading.
            self._lead = "\n#" if lines and lines[-1][1] == len(text) else " "
        for underline in _UNDERLINE.finditer(text):
            lines.append((text.rfind("\n", 0, underline.start()) + 1, underline.end()))
        return [(max(start - shift, 0), end - shift) for start, end in (*lines, *self._pairs(text))]

    def _pairs(self, text: str) -> Iterator[Span]:
        if not self._closer and not any(sign in text for sign in _OPENING_SIGNS):
            return
        start = at = 0
        while True:
            if self._closer is None:
                opener = _OPENER.search(text, at)
                if opener is None:
                    return
                start, at = opener.span()
                self._closer, self._depth = _closer(opener[0]), 1
            found = self._closer.search(text, at)
            if found is None:
                yield start, len(text)
                return
            at = found.end()
            self._depth = self._depth + _NESTING[found.lastgroup] if found.lastgroup else 0
            if self._depth == 0:
                self._closer = None
                yield start, at
