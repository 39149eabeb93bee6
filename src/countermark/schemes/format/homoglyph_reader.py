"""Reads the fountain code from a text's twins: the sealed whole, or else each marked stretch."""

import numpy as np

from countermark.schemes.format.carriers import site_key
from countermark.schemes.format.fountain.decoder import BLOCK, Decoder, Match, breaks_between
from countermark.schemes.format.fountain.sites import Sites, first_of_each, maybe_marked
from countermark.schemes.format.fountain.solver import solve
from countermark.schemes.format.homoglyph_code import (
    SEAL_BITS,
    Seal,
    Sheet,
    joined,
    seal_start,
    sheets,
)
from countermark.schemes.interfaces import Finding
from countermark.text.codepoints import text_of

# This many bits in a row without a twin are taken for unmarked, and left out.
_PLAIN_BITS = 32


def read(key: bytes, text: str, *, letters: bool) -> list[Finding]:
    parts = list(sheets(key, [text], letters=letters))
    if whole := _read_whole(key, text, parts):
        return [whole]
    sites = joined([sheet.sites for sheet in parts])
    kept = np.flatnonzero(maybe_marked(sites, _PLAIN_BITS))
    sites = sites.take(kept)
    matches = Decoder(site_key(key)).search(sites, breaks_between(kept))
    return [match.finding(*match.span(sites), intact=False) for match in matches]


def _unsealed(parts: list[Sheet]) -> Sites:
    active = joined([sheet.active for sheet in parts])
    return active[: seal_start(active)]


def _first_block(parts: list[Sheet]) -> Sites:
    """The first sheet nearly always fills it, which saves copying the others."""
    sites = _unsealed(parts[:1])
    sites = sites if len(first_of_each(sites, BLOCK)) == BLOCK else _unsealed(parts)
    return sites.take(first_of_each(sites, BLOCK))


def _read_whole(key: bytes, text: str, parts: list[Sheet]) -> Finding | None:
    """The finding for a text that is just as `embed` left it."""
    decoder = Decoder(site_key(key))
    if not len(message := solve(decoder.key, _first_block(parts), 1)):
        return None
    Seal(key, message).close(parts)
    if not all(text.startswith(text_of(part.piece.codes), part.piece.offset) for part in parts):
        return None
    body = _unsealed(parts)
    match = Match(0, len(body), message, decoder.evidence(body, message) + SEAL_BITS)
    return match.finding(0, len(text), intact=True) if match.log_p < 0 else None
