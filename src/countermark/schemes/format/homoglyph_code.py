"""The fountain code's format, and its writer. docs/formats.md is the specification."""

import hmac
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from countermark.kernels.arrays import Words
from countermark.schemes.format.carriers import SPARE_BITS, message_of, site_key
from countermark.schemes.format.cover import once_it_fits
from countermark.schemes.format.fountain import equations
from countermark.schemes.format.fountain.sites import (
    SITE,
    Sites,
    Values,
    find_sites,
    first_of_each,
    write_sites,
)
from countermark.schemes.payload import Payload
from countermark.schemes.subkeys import subkey
from countermark.text.codepoints import codes_of, table_of, text_of
from countermark.text.frozen.homoglyphs import TWINS
from countermark.text.frozen.words import Piece, pieces

# The part of Rizzo's table that survives NFC and lets lines wrap. These spaces are the nearest in
# width to U+0020. Capitals, j, the hyphen and the semicolon are rare and have uses of their own.
_LETTERS = "cdilvx"
GAP_SPACES = " \u2005\u2008\u205f"
_ALPHABET = table_of({letter: ord(TWINS[letter]) for letter in _LETTERS}), codes_of(GAP_SPACES)

STAND_INS = "".join(TWINS[letter] for letter in _LETTERS) + GAP_SPACES[1:]

SEAL_BITS = 24


@dataclass(frozen=True)
class Sheet:
    """A piece of text with its sites."""

    piece: Piece
    sites: Sites

    @cached_property
    def active(self) -> Sites:
        return self.sites.compress(~self.sites["idle"])

    def write(self, sites: Sites, values: Values) -> None:
        piece = self.piece
        write_sites(piece.codes, piece.skeleton, piece.offset, sites, values, _ALPHABET)


def sheets(key: bytes, chunks: Iterable[str], *, letters: bool) -> Iterator[Sheet]:
    for piece in pieces(chunks):
        words = piece.word_starts, piece.word_ends, piece.in_markup
        sites = find_sites(
            site_key(key), piece.codes, piece.skeleton, words, _ALPHABET, piece.offset, letters
        )
        yield Sheet(piece, sites)


def joined(parts: Sequence[Sites]) -> Sites:
    """`np.concatenate`, by whole records: on these arrays it would copy field by field."""
    records = np.dtype((np.void, SITE.itemsize))
    return np.concatenate([np.empty(0, records), *(part.view(records) for part in parts)]).view(
        SITE
    )


def seal_start(active: Sites) -> int:
    """The seal takes the fewest last sites that hold `SEAL_BITS`, or all of them if too few."""
    bits = np.cumsum(active["width"][::-1][:SEAL_BITS])
    return max(len(active) - 1 - int(bits.searchsorted(SEAL_BITS)), 0)


class Seal:
    """A MAC of the message and of the whole marked text, written over the last sites."""

    def __init__(self, key: bytes, message: Words) -> None:
        self._mac = hmac.new(subkey(key, "seal"), message.astype("<u8").tobytes(), "sha256")
        self._line_ends = ""

    def cover(self, sheet: Sheet) -> None:
        """Saving a file may add a byte-order mark, CRs and a last line end. Those are no edit."""
        text = self._line_ends + text_of(sheet.piece.codes).replace("\r", "").replace("\ufeff", "")
        covered = text.rstrip("\n")
        self._line_ends = text[len(covered) :]
        self._mac.update(covered.encode(errors="surrogatepass"))

    def close(self, rest: Sequence[Sheet]) -> None:
        """Cover the remaining sheets, which include the seal's own sites, and write it there."""
        active = joined([sheet.active for sheet in rest])
        sites = active[seal_start(active) :]
        self._write(rest, sites, np.zeros(len(sites), np.uint8))
        for sheet in rest:
            self.cover(sheet)
        digest = np.frombuffer(self._mac.digest(), np.uint8, len(sites))
        self._write(rest, sites, (digest % 2 ** sites["width"].astype(int)).astype(np.uint8))

    @staticmethod
    def _write(rest: Sequence[Sheet], sites: Sites, values: Values) -> None:
        for sheet in rest:
            places = sites["start"] - sheet.piece.offset
            here = (places >= 0) & (places < len(sheet.piece.codes))
            sheet.write(sites[here], values[here])


class _Tally:
    """Counts capacity: each context once, but the seal's sites in full."""

    def __init__(self) -> None:
        self._widths: dict[int, int] = {}
        self._last = joined([])

    def add(self, active: Sites) -> int:
        """The capacity of a text that ends with these sites. It never falls."""
        sites = joined([self._last, active])
        body, self._last = np.split(sites, [seal_start(sites)])
        firsts = body[first_of_each(body, len(body))]
        widths = dict(zip(firsts["seed"].tolist(), firsts["width"].tolist(), strict=True))
        self._widths = widths | self._widths
        return sum(self._widths.values()) + min(int(self._last["width"].sum()), SEAL_BITS)


def capacity(text: str, *, letters: bool) -> int:
    # Seeds differ where contexts do, under any key.
    return _Tally().add(joined([sheet.active for sheet in sheets(b"", [text], letters=letters)]))


def bits_needed(payload: Payload | None) -> int:
    return equations.HEAD_BITS + (payload.bits if payload else 0) + SPARE_BITS + SEAL_BITS


def embed(
    key: bytes, chunks: Iterable[str], payload: Payload | None, *, letters: bool
) -> Iterator[str]:
    message = message_of(key, payload)
    needed = bits_needed(payload)

    def marked() -> Iterator[tuple[str, int]]:
        seal, tally, available = Seal(key, message), _Tally(), 0
        # The sheets that the seal would touch if the text ended here, and those after them.
        held: list[Sheet] = []
        for sheet in sheets(key, chunks, letters=letters):
            # Idle sites are made plain, so that no older mark lingers in them.
            values = equations.expected_values(sheet.sites, message) * ~sheet.sites["idle"]
            sheet.write(sheet.sites, values)
            held.append(sheet)
            if available < needed:
                available = tally.add(sheet.active)
            while len(sheet.active) and _hold_a_seal(held[1:]):
                seal.cover(held[0])
                yield text_of(held.pop(0).piece.codes), available
        seal.close(held)
        for sheet in held:
            yield text_of(sheet.piece.codes), available

    return once_it_fits(marked(), needed)


def _hold_a_seal(last: Sequence[Sheet]) -> bool:
    return sum(int(sheet.active["width"][:SEAL_BITS].sum()) for sheet in last) >= SEAL_BITS
