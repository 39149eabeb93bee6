"""Word-shift coding (Brassil et al., 1995) of an existing document, read against its original.

Each word moves a fortieth of an em, forward or back, by a keyed sign of the document, the payload
and the word's number. The signs of different payloads are independent, which is also what traces
recipients who mix their copies.
"""

import hashlib
import hmac
import threading
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from countermark.errors import CapacityError, InputError, KeyringError, needs_extra
from countermark.kernels.arrays import Flags, Ints
from countermark.schemes.base import Scheme
from countermark.schemes.interfaces import (
    Editor,
    Finding,
    Issued,
    KeyMaterial,
    LayerEvidence,
    Outcome,
    SchemeDetector,
    Search,
    Stage,
)
from countermark.schemes.payload import Payload
from countermark.schemes.subkeys import subkey
from countermark.stats.collusion import log_innocent_tails
from countermark.stats.corrections import DEFAULT_ALPHA, Bonferroni, best_of
from countermark.text.document import Batch, Document
from countermark.text.extracted import FileText, Gray
from countermark.text.placement import UNREAD_LAYOUT, Layout, Movable

if TYPE_CHECKING:
    from countermark.schemes.format.layout.original import Original
    from countermark.schemes.format.layout.reader import Reader, Readings

# Enough to name one of 1,000 recipients from the whole file.
LEAST_WORDS = 50
# A leak is tested by its gaps, and then by its pictures.
_WAYS = 2
# Readings this weak on average are of words that never moved.
_STILL = 0.3
# Of the files within one document, such as a message's attachments.
_MOST_DRAWN, _MOST_BY_OCR = 16, 4
_CANDIDATES_AT_ONCE = 512

_NO_ORIGINAL = f"{UNREAD_LAYOUT}it matches no original that this copy of the key holds"
_NO_RECIPIENT = (
    f"{UNREAD_LAYOUT}it matches an original but no copy, so too little of it is legible, or this "
    "copy of the key lacks the recipient"
)
_LATER_PAGES = f"{UNREAD_LAYOUT}only its first pages were compared as pictures: give the rest apart"
_TOO_MANY = f"the layout of pictures after its first {_MOST_DRAWN} files: give each by itself"


class WordLayout(Scheme):
    """Moves the words of a PDF, a Word file or a web page. The keyring keeps the original."""

    name = "layout"
    stage = Stage.LAYOUT

    @property
    def layer_names(self) -> tuple[str, ...]:
        return ("layout",)

    def build_detector(self, key: KeyMaterial, issued: Issued) -> SchemeDetector:
        return _LayoutDetector(key)

    def build_editor(self, key: KeyMaterial, payload: Payload | None) -> Editor:
        return _LayoutEditor(key, payload)


def codewords(key: bytes, original: str, payloads: Sequence[str], words: Ints) -> Flags:
    """[payloads, words]: whether each of these words moves forward in each payload's copy."""
    prefix, size = subkey(key, f"signs/{original}"), int(words.max(initial=0)) // 8 + 1
    streams = b"".join(hashlib.shake_256(prefix + it.encode()).digest(size) for it in payloads)
    octets = np.frombuffer(streams, np.uint8).reshape(len(payloads), size)[:, words // 8]
    return np.asarray(octets >> (words % 8).astype(np.uint8) & 1, bool)


def _reader(originals: Sequence["Original"]) -> "Reader":
    with needs_extra("layout"):
        from countermark.schemes.format.layout.reader import Reader

    return Reader(originals)


def _stored(key: KeyMaterial, id: str) -> "Original":
    with needs_extra("layout"):
        from countermark.schemes.format.layout.original import Original

    return Original(id, partial(key.originals.read, id, subkey(key.keys[-1], "originals")))


def _scores(
    key: KeyMaterial, readings: "Readings", bonferroni: Bonferroni, only: str | None = None
) -> dict[str, float]:
    """Each payload's log p, corrected for every copy of every original that was recognised."""
    issued = {it: key.originals.payloads(it.id) if only is None else [only] for it in readings}
    bonferroni = bonferroni.best_of(max(sum(map(len, issued.values())), 1))
    scores: dict[str, float] = {}
    for original, payloads in issued.items():
        words = np.flatnonzero(readings[original])
        for first in range(0, len(payloads), _CANDIDATES_AT_ONCE):
            some = payloads[first : first + _CANDIDATES_AT_ONCE]
            signs = codewords(key.keys[-1], original.id, some, words)
            tails = log_innocent_tails(readings[original][words], signs)
            for payload, log_p in zip(some, tails.tolist(), strict=True):
                scores[payload] = min(scores.get(payload, 0.0), bonferroni.corrected(log_p))
    return scores


class _LayoutDetector(SchemeDetector):
    def __init__(self, key: KeyMaterial) -> None:
        self._key, self._lock = key, threading.Lock()
        self._known: tuple[list[str], Reader] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        """What was decrypted is not sent to other processes."""
        return type(self), (self._key,)

    def detect(self, batch: Batch, search: Search) -> Iterator[Outcome]:
        return (self._outcome(document.text, search) for document in batch.documents)

    def had_enough_text(self, document: Document, outcome: Outcome) -> bool:
        return isinstance(document.text, FileText) and bool(document.text.layouts)

    def _current_reader(self) -> "Reader | None":
        ids = self._key.originals.ids()
        with self._lock:
            if ids and (not self._known or self._known[0] != ids):
                self._known = ids, _reader([_stored(self._key, it) for it in ids])
            return self._known[1] if ids and self._known else None

    def _readings(
        self, layouts: Sequence[Layout], pages: Sequence[Iterator[Gray]]
    ) -> Iterator["Readings"]:
        """At most `_WAYS`, each made only if it is asked for. `pages` keep what was not read."""
        if reader := self._current_reader():
            yield reader.from_spacings(filter(None, (it.spacing() for it in layouts)))
            readings: Readings = {}
            # Each file has the reader's limits to itself, or a long one would hide the next.
            for own in pages:
                for original, seen in reader.from_pictures(own).items():
                    readings[original] = (readings.get(original, 0) + seen).clip(-1, 1)
            if not readings and reader.has_flowing_text:
                by_ocr = (it.recognised_spacing() for it in layouts[:_MOST_BY_OCR])
                readings = reader.from_spacings(filter(None, by_ocr), only_flowing=True)
            yield readings

    def _outcome(self, text: str, search: Search) -> Outcome:
        layouts = text.layouts if isinstance(text, FileText) else ()
        layouts = tuple(it for it in layouts if it.may_be_moved())
        log_p, strengths = 0.0, []
        pages = [it.pictures() for it in layouts[:_MOST_DRAWN]]
        for readings in self._readings(layouts, pages) if layouts else ():
            scores = _scores(self._key, readings, search.bonferroni.best_of(_WAYS))
            log_p = min([log_p, *scores.values()])
            if log_p < search.log_alpha:
                passing = {it: p for it, p in scores.items() if p < search.log_alpha}
                findings = [_finding(len(text), *it) for it in passing.items()]
                return Outcome(log_p, 0, [LayerEvidence("layout", log_p)], findings)
            strengths += [np.abs(it[it != 0]).mean() if it.any() else 0 for it in readings.values()]
        unread = [_NO_RECIPIENT] if max(strengths, default=0) > _STILL else []
        unread += [_NO_ORIGINAL] if layouts and not strengths else []
        if strengths and any(next(own, None) is not None for own in pages):
            unread.append(_LATER_PAGES)
        unread += [_TOO_MANY] if len(layouts) > _MOST_DRAWN else []
        return Outcome(log_p, 0, [LayerEvidence("layout", log_p)], unread=unread)


def _finding(length: int, payload: str, log_p: float) -> Finding:
    if not payload:
        return Finding(0, length, log_p)
    return Finding(0, length, log_p, Payload.parse(payload), float(np.exp(log_p)))


@dataclass(frozen=True, repr=False)
class _LayoutEditor(Editor):
    key: KeyMaterial
    payload: Payload | None

    def capacity(self, text: str) -> int:
        raise self._needs_a_file()

    def bits_needed(self) -> int:
        return LEAST_WORDS

    def stream(self, chunks: Iterable[str]) -> Iterator[str]:
        raise self._needs_a_file()

    def _needs_a_file(self) -> KeyringError:
        return KeyringError(
            f"key {self.key.name!r} (layout) moves the words of a PDF, DOCX or HTML file, and "
            "plain text has no layout: mark such a file"
        )

    def move(self, file: Movable) -> bytes:
        if file.capacity < LEAST_WORDS:
            raise CapacityError(LEAST_WORDS, file.capacity)
        key, payload = self.key.keys[-1], self.payload.hex if self.payload else ""
        id = hmac.digest(subkey(key, "ids"), file.digest, "sha256")[:16].hex()
        (forward,) = codewords(key, id, [payload], np.arange(len(file.spacing.words)))
        copy = file.moved(np.where(forward, 1, -1))
        if id not in (known := self.key.originals.ids()):
            self._check_is_unmarked(file, known)
            self._keep(id, file, file.sample(copy), payload)
        self.key.originals.issue(id, payload)
        return copy

    def _check_is_unmarked(self, file: Movable, known: list[str]) -> None:
        """The earlier shifts would stay under the new ones, and accuse the earlier recipient."""
        reader = _reader([_stored(self.key, it) for it in known])
        readings = reader.from_spacings([file.spacing_as_a_leak()] if known else [])
        if min(_scores(self.key, readings, best_of(1)).values(), default=0) < np.log(DEFAULT_ALPHA):
            raise InputError(
                f"{file.name} is a copy that key {self.key.name!r} has marked, and that mark would "
                "stay: mark the unmarked original"
            )

    def _keep(self, id: str, file: Movable, sample: list[Any], payload: str) -> None:
        with needs_extra("layout"):
            from countermark.schemes.format.layout.original import Original, parts_of

        parts = dict(parts_of(file))
        if sample:
            readings = _reader([Original(id, parts.__getitem__)]).from_pictures(sample)
            if _scores(self.key, readings, best_of(1), payload).get(payload, 0) > np.log(1e-3):
                raise InputError(
                    f"moving the words of {file.name} does not show on its pages, as when a scan "
                    "lies over its text: mark the document that it was made from"
                )
        self.key.originals.add(id, subkey(self.key.keys[-1], "originals"), parts.items())
