"""Runs a page's content streams to find where each glyph lands (ISO 32000-1, sections 8.4 and 9).

A stream is kept as its own bytes, cut at the operators that show text, so that it can be written
again with other numbers in those and no other change.
"""

import math
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import pikepdf
from pikepdf import TokenType

from countermark.errors import InputError
from countermark.files.spacing.pdf_fonts import Font, Glyph

MOST_TOKENS, MOST_GLYPHS = 10_000_000, 2_000_000
_FORM_DEPTH = 8

Matrix = tuple[float, float, float, float, float, float]
_IDENTITY: Matrix = (1, 0, 0, 1, 0, 0)
_NUMBERS = (TokenType.integer, TokenType.real)
_SETTERS = {b"Tc": "char_space", b"Tw": "word_space", b"Tz": "stretch", b"TL": "leading"}
_SETTERS |= {b"Ts": "rise", b"Tr": "mode"}
_SHOWING = (b"Tj", b"TJ", b"'", b'"')
_FOLLOWED = {*_SETTERS, *_SHOWING, *b"q Q cm BT Tf Td TD Tm T* Do".split()}
# The rendering modes that paint nothing, as in the text layer of a scan, or that clip.
_FIRST_UNPAINTED_MODE = 3


@dataclass(eq=False)
class Show:
    """One operator that shows text along an axis of the page, with its `source`.

    `opening` does what it does before that. `items` are its glyphs, and its adjustments in
    thousandths of the font size. `turns` counts quarter turns to the left of its direction.
    Lengths are in the page's units: `starts` has each glyph's place along that direction, and
    `baseline` is across it. `unit` is the length of 1 in a glyph's width.
    """

    source: bytes
    opening: bytes
    items: list[Glyph | float]
    turns: int
    starts: list[float]
    baseline: float
    unit: float
    em: float


@dataclass(eq=False)
class Stream:
    """The content of a page or a form, which is its `owner`."""

    owner: Any
    parts: list[bytes | Show] = field(default_factory=list)


@dataclass
class _State:
    matrix: Matrix = _IDENTITY
    font: Font | None = None
    size: float = 0
    char_space: float = 0
    word_space: float = 0
    stretch: float = 100
    leading: float = 0
    rise: float = 0
    mode: float = 0


def _product(first: Matrix, second: Matrix) -> Matrix:
    a, b, c, d, e, f = first
    g, h, i, j, k, m = second
    linear = a * g + b * i, a * h + b * j, c * g + d * i, c * h + d * j
    return *linear, e * g + f * i + k, e * h + f * j + m


def turned(x: float, y: float, turns: int) -> tuple[float, float]:
    """A point's place along and across a direction that is `turns` quarter turns from x."""
    return ((x, y), (y, -x), (-x, -y), (-y, x))[turns]


class _Operations(pikepdf.TokenFilter):
    """Collects each operator with its source, and its operands if they will be needed."""

    def __init__(self, most_tokens: int) -> None:
        super().__init__()
        self.found: list[tuple[bytes, list[Any], bytes]] = []
        self.tokens_left = most_tokens
        self._source: list[bytes] = []
        self._operands: list[tuple[Any, bytes]] = []

    def handle_token(self, token: Any = None) -> None:
        self.tokens_left -= 1
        if self.tokens_left < 0:
            return
        kind, raw = token.type_, token.raw_value
        self._source.append(raw)
        if kind in (TokenType.word, TokenType.eof):
            operands = self._values() if raw in _FOLLOWED else []
            self.found.append((raw, operands, b"".join(self._source)))
            self._source, self._operands = [], []
        elif kind != TokenType.space:
            self._operands.append((kind, raw))

    def _values(self) -> list[Any]:
        values: list[Any] = []
        for kind, raw in self._operands:
            if kind in _NUMBERS:
                values.append(float(raw))
            elif kind == TokenType.string:
                values.append(bytes(pikepdf.Object.parse(raw)))
            elif kind == TokenType.name_:
                values.append(pikepdf.Object.parse(raw))
        return values


class Interpreter:
    """Reads the pages of one document. `uses` counts how often each form was drawn."""

    def __init__(self, name: str) -> None:
        self.uses = Counter[tuple[int, int]]()
        self._name = name
        self._fonts: dict[object, Font | None] = {}
        self._tokens_left, self._glyphs_left = MOST_TOKENS, MOST_GLYPHS

    def streams(self, page: Any) -> list[Stream]:
        """The page's stream and those of its forms."""
        return self._run(page.obj, page.obj.get("/Resources", {}), _State(), _FORM_DEPTH)

    def _run(self, owner: Any, resources: Any, state: _State, depth: int) -> list[Stream]:
        operations = _Operations(self._tokens_left)
        pikepdf.Page(owner).get_filtered_contents(operations)
        self._tokens_left = operations.tokens_left
        if min(self._tokens_left, self._glyphs_left) < 0:
            raise InputError(f"{self._name} holds too much text or drawing: split it")
        streams, text = [stream := Stream(owner)], _Text(state)
        for operator, operands, source in operations.found:
            show = None
            # Viewers pass over an operator whose operands are wrong.
            with suppress(_BadOperands):
                if operator == b"Do" and operands and depth:
                    form = _resource(resources, "/XObject", operands[-1])
                    streams += self._form(form, resources, text.state, depth)
                elif operator == b"Tf" and len(operands) == 2:
                    text.state.font = self._font(_resource(resources, "/Font", operands[0]))
                    (text.state.size,) = _numbers(operands[1:], 1)
                elif operator in _SHOWING:
                    show = text.show(operator, operands, source)
                    self._glyphs_left -= len(show.items) if show else 0
                elif operator in _FOLLOWED:
                    text.apply(operator, operands)
            stream.parts.append(show or source)
        return streams

    def _form(self, form: Any, resources: Any, state: _State, depth: int) -> list[Stream]:
        if not isinstance(form, pikepdf.Stream) or form.get("/Subtype") != "/Form":
            return []
        self.uses[form.objgen] += 1
        if self.uses[form.objgen] > 1:
            return []
        own = _numbers(list(map(float, form.get("/Matrix", _IDENTITY))), 6)
        inner = replace(state, matrix=_product(own, state.matrix))
        return self._run(form, form.get("/Resources", resources), inner, depth - 1)

    def _font(self, dictionary: Any) -> Font | None:
        if not isinstance(dictionary, pikepdf.Dictionary):
            return None
        key = dictionary.objgen if dictionary.is_indirect else dictionary.unparse()
        if key not in self._fonts:
            self._fonts[key] = None
            # Text in a font that cannot be measured stays where it is.
            with suppress(Exception):
                self._fonts[key] = Font(dictionary)
        return self._fonts[key]


class _BadOperands(Exception):  # noqa: N818
    pass


def _numbers(operands: list[Any], count: int) -> Any:
    if len(operands) != count or not all(isinstance(it, float) for it in operands):
        raise _BadOperands
    return tuple(operands)


def _resource(resources: Any, kind: str, name: Any) -> Any:
    if not isinstance(name, pikepdf.Name):
        raise _BadOperands
    return resources[kind].get(name) if kind in resources else None


class _Text:
    """The graphics state, and the place in the line. `advance` is NaN once that is not known."""

    def __init__(self, state: _State) -> None:
        self.state = state
        self._saved: list[_State] = []
        self._line, self._advance = _IDENTITY, 0.0

    def apply(self, operator: bytes, operands: list[Any]) -> None:
        if operator == b"q":
            self._saved.append(replace(self.state))
        elif operator == b"Q" and self._saved:
            self.state = self._saved.pop()
        elif operator == b"cm":
            self.state.matrix = _product(_numbers(operands, 6), self.state.matrix)
        elif operator in _SETTERS:
            setattr(self.state, _SETTERS[operator], *_numbers(operands, 1))
        elif operator in (b"BT", b"Tm"):
            self._line = _IDENTITY if operator == b"BT" else _numbers(operands, 6)
            self._advance = 0
        elif operator in (b"Td", b"TD", b"T*"):
            x, y = (0, -self.state.leading) if operator == b"T*" else _numbers(operands, 2)
            self._line, self._advance = _product((1, 0, 0, 1, x, y), self._line), 0
            if operator == b"TD":
                self.state.leading = -y

    def show(self, operator: bytes, operands: list[Any], source: bytes) -> Show | None:
        """Advance past the text. None for text that must stay as it is."""
        state, opening = self.state, b""
        if operator == b'"':
            state.word_space, state.char_space = _numbers(operands[:2], 2)
            opening, operands = b" %f Tw %f Tc" % tuple(operands[:2]), operands[2:]
        if operator in (b"'", b'"'):
            self.apply(b"T*", [])
            opening += b" T*"
        try:
            items, starts = self._laid_out(operands)
        except (ValueError, TypeError):
            self._advance = math.nan
            return None
        a, b, c, d, x, y = _product(self._line, state.matrix)
        size = state.size * state.stretch / 100
        turns = round(math.atan2(b * size, a * size) / (math.pi / 2)) % 4 if size else 0
        along, across = turned(a, b, turns)
        height = abs(turned(c, d, turns)[1] * state.size)
        is_straight = abs(across) < 1e-3 * abs(along) and size and height
        if not (state.font and starts and is_straight and math.isfinite(self._advance)):
            return None
        if state.mode >= _FIRST_UNPAINTED_MODE:
            return None
        start, baseline = turned(x + c * state.rise, y + d * state.rise, turns)
        starts = [start + it * along for it in starts]
        em = height * state.font.em
        return Show(source, opening, items, turns, starts, baseline, size * along, em)

    def _laid_out(self, operands: list[Any]) -> tuple[list[Glyph | float], list[float]]:
        state = self.state
        if not state.font:
            raise ValueError("no font")
        items: list[Glyph | float] = []
        starts, stretch = [], state.stretch / 100
        for operand in operands:
            if isinstance(operand, float):
                items.append(operand)
                self._advance -= operand / 1000 * state.size * stretch
                continue
            for glyph in state.font.glyphs(operand):
                items.append(glyph)
                starts.append(self._advance)
                spacing = state.char_space + state.word_space * (glyph.code == b" ")
                self._advance += (glyph.width * state.size + spacing) * stretch
        return items, starts
