"""The positional homoglyph code (Rizzo et al., 2019): the watermark's bits in order, repeated.

`write` and `extract` are Algorithms 2 and 3 of the HLLMW thesis (Brajevic), and take no key.
`embed` and `read` make a keyed scheme of them, by writing a watermark that holds a payload and its
32-bit MAC.
"""

import hmac
import math
from collections.abc import Iterable, Iterator

import numpy as np
from numpy.typing import NDArray

from countermark.schemes.format.base import hold_until_it_fits
from countermark.schemes.interfaces import Finding
from countermark.schemes.payload import PAYLOAD_BITS, Payload
from countermark.stats.corrections import best_of
from countermark.text.codepoints import codes_of, look_up, table_of, text_of
from countermark.text.frozen.homoglyphs import HOMOGLYPHS, SPACES
from countermark.text.frozen.words import Offsets, Piece, pieces

STAND_INS = "".join(HOMOGLYPHS.values()) + SPACES[1:]

_SPACE_BITS = 3
_TAG_BITS = 32

_WIDTHS = table_of({"".join(HOMOGLYPHS): 1, " ": _SPACE_BITS})
_VALUES = table_of({"".join(HOMOGLYPHS.values()): 1} | {space: i for i, space in enumerate(SPACES)})
_HOMOGLYPH_OF = table_of({plain: ord(homoglyph) for plain, homoglyph in HOMOGLYPHS.items()})
_SPACE_CODES = codes_of(SPACES)

Bits = NDArray[np.uint8]


def capacity(text: str) -> int:
    """How many bits the text holds: one in each letter with a homoglyph, three in each space."""
    return sum(int(_carriers(piece)[1].sum()) for piece in pieces([text]))


def write(chunks: Iterable[str], watermark: Payload) -> Iterator[str]:
    """Algorithm 2: repeat the watermark, most significant bit first. It must fit once."""
    return _write(chunks, _bits(watermark.value, watermark.bits))


def extract(text: str, bits: int = 64) -> Payload | None:
    """Algorithm 3: the first `bits` bits. Any text that is long enough has some, marked or not."""
    stream, _ = _stream(text, limit=bits)
    return Payload(_number(stream[:bits]), bits) if len(stream) >= bits else None


def bits_needed(payload: Payload | None) -> int:
    return _TAG_BITS + (payload.bits if payload else 0)


def embed(key: bytes, chunks: Iterable[str], payload: Payload | None) -> Iterator[str]:
    return _write(chunks, _tagged(key, payload))


def read(key: bytes, text: str) -> list[Finding]:
    """Find the mark at the start of the text. Its span ends where the repeats first break.

    Each payload length is tried, and a wrong MAC matches with probability 2^-32.
    """
    head, _ = _stream(text, limit=_TAG_BITS + max(PAYLOAD_BITS))
    guesses = [None, *(Payload(_number(head[:bits]), bits) for bits in PAYLOAD_BITS)]
    p = 2.0**-_TAG_BITS
    for payload in guesses:
        watermark = _tagged(key, payload)
        if np.array_equal(head[: len(watermark)], watermark):
            stream, offsets = _stream(text, limit=math.inf)
            breaks = np.flatnonzero(stream != np.resize(watermark, len(stream)))
            end = int(offsets[breaks[0]]) if len(breaks) else len(text)
            found = Finding(0, end, math.log(p), payload, p if payload else None)
            return [found.corrected(best_of(len(guesses)))]
    return []


def _tagged(key: bytes, payload: Payload | None) -> Bits:
    """The watermark's bits: the payload, if any, and then its MAC."""
    digest = hmac.digest(key, f"positional {payload.hex if payload else ''}".encode(), "sha256")
    tag = np.unpackbits(np.frombuffer(digest, np.uint8), count=_TAG_BITS)
    return np.concatenate([_bits(payload.value, payload.bits), tag]) if payload else tag


def _bits(value: int, count: int) -> Bits:
    return np.array([value >> shift & 1 for shift in reversed(range(count))], np.uint8)


def _number(bits: Bits) -> int:
    return sum(int(bit) << shift for shift, bit in enumerate(bits[::-1]))


def _carriers(piece: Piece) -> tuple[Offsets, Offsets]:
    """Where each carrier is, and how many bits it holds."""
    widths = look_up(_WIDTHS, piece.skeleton)
    places = np.flatnonzero((widths > 0) & piece.editable())
    return places, widths[places].astype(np.intp)


def _write(chunks: Iterable[str], watermark: Bits) -> Iterator[str]:
    triples = 4 * watermark + 2 * np.roll(watermark, -1) + np.roll(watermark, -2)

    def marked() -> Iterator[tuple[str, int]]:
        written = 0
        for piece in pieces(chunks):
            places, widths = _carriers(piece)
            cursor = (written + np.cumsum(widths) - widths) % len(watermark)
            plain = piece.skeleton[places]
            letters = np.where(watermark[cursor], look_up(_HOMOGLYPH_OF, plain), plain)
            piece.codes[places] = np.where(widths == 1, letters, _SPACE_CODES[triples[cursor]])
            written += int(widths.sum())
            yield text_of(piece.codes), written

    return hold_until_it_fits(marked(), len(watermark))


def _stream(text: str, *, limit: float) -> tuple[Bits, Offsets]:
    """The bits that the text holds, and each one's offset. It may stop after `limit` bits."""
    bits, offsets = [np.empty(0, np.uint8)], [np.empty(0, np.intp)]
    for piece in pieces([text]):
        places, widths = _carriers(piece)
        values = look_up(_VALUES, piece.codes[places])
        shifts = np.repeat(np.cumsum(widths), widths) - np.arange(widths.sum()) - 1
        bits.append((np.repeat(values, widths) >> shifts & 1).astype(np.uint8))
        offsets.append(np.repeat(places + piece.offset, widths))
        limit -= len(shifts)
        if limit <= 0:
            break
    return np.concatenate(bits), np.concatenate(offsets)
