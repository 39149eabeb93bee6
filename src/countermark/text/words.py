"""Tokenize each distinct word once. Prose repeats its words, and a second view nearly all of them.

A word runs from one space up to the next. A text is cut only where no token can lie across the cut,
so its ids are those of its words in a row.
"""

import secrets
import threading
from array import array
from collections.abc import Callable
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from countermark.kernels.arrays import Flags, Ints
from countermark.kernels.jit import inlined, kernel

Bytes = NDArray[np.uint8]
Entries = NDArray[np.int32]
# The ids of some texts in a row, and how many each text has.
Encoded = tuple[Ints, list[int]]

# A full cache holds some 25 MB, and then starts anew.
CAPACITY, BYTES_A_WORD = 2**19, 16

# Stands before each text, whose first word some tokenizers treat specially. UTF-8 never holds it.
_OPENING = 0xFF
_SPACE = ord(" ")

# Its ids differ from those of its words if the tokenizer looks across a space in any common way.
_PROBE = (
    "It's 1234567 km, isn't it? \"No.\"\n\n  The 2 cafés  (A) b -- c\n d 's e\t f   5 "
    "\u043c\u0438\u0440 \u4e16\u754c x "
)


@inlined
def _ends_word(data: Bytes, space: int, may_end_word: Flags) -> bool:
    lead = space - 1
    while data[lead] & 0xC0 == 0x80:
        lead -= 1
    return bool(may_end_word[data[space - 1]] and may_end_word[data[lead]])


@kernel
def _word_ends(data: Bytes, may_end_word: Flags) -> Entries:
    ends = np.empty(len(data), np.int32)
    # Without a branch on each byte, which could not be predicted.
    found = 0
    for at in range(1, len(data)):
        ends[found] = at
        found += (data[at] == _SPACE) | (data[at] == _OPENING)
    count = 0
    for at in ends[:found]:
        ends[count] = at
        count += data[at] == _OPENING or _ends_word(data, at, may_end_word)
    ends[count] = len(data)
    return ends[: count + 1]


@kernel
def _enter(
    data: Bytes, ends: Entries, salt: int, slots: Entries, words: Bytes, bounds: Entries, size: int
) -> tuple[Entries, int]:
    """Each word's entry in an open-addressed table, to which new words are added, and its size."""
    entries = np.empty(len(ends), np.int32)
    start = 0
    for index, end in enumerate(ends):
        digest = np.uint64(0)
        for at in range(start, end):
            digest = (digest ^ np.uint64(data[at])) * np.uint64(salt)
        slot = int(np.int64(digest >> np.uint64(32))) * len(slots) >> 32
        while slots[slot]:
            entry = slots[slot] - 1
            shift = bounds[entry] - start
            if bounds[entry + 1] - shift == end:
                at = start
                while at < end and words[at + shift] == data[at]:
                    at += 1
                if at == end:
                    break
            slot = slot + 1 if slot + 1 < len(slots) else 0
        if not slots[slot]:
            for at in range(end - start):
                words[bounds[size] + at] = data[start + at]
            bounds[size + 1] = bounds[size] + end - start
            slots[slot] = size = size + 1
        entries[index], start = slots[slot] - 1, end
    return entries, size


@kernel
def _gather(entries: Entries, ids: Entries, bounds: Entries) -> tuple[Ints, Ints]:
    """The ids of these entries in a row, and the bounds of each entry among them."""
    placed = np.zeros(len(entries) + 1, np.int64)
    for index, entry in enumerate(entries):
        placed[index + 1] = placed[index] + bounds[entry + 1] - bounds[entry]
    gathered = np.empty(placed[-1], np.int64)
    for index, entry in enumerate(entries):
        for at in range(placed[index + 1] - placed[index]):
            gathered[placed[index] + at] = ids[bounds[entry] + at]
    return gathered, placed


class WordCache:
    """Gives what `engine` gives. `may_end_word` says after which bytes a text may be cut."""

    def __init__(self, engine: Callable[[list[str]], Encoded], may_end_word: Flags) -> None:
        self._engine, self._may_end_word = engine, may_end_word
        self._lock = threading.Lock()
        # Random, so that no text can be made to crowd the table.
        self._salt = secrets.randbits(62) | 1 << 62 | 1
        # Llama 2 puts a space before every text, so a later word must be shown after another.
        for self._opener in ("", "a"):
            self._clear(0)
            self._opener_ids = len(engine([self._opener])[0])
            if np.array_equal(self._look_up([_PROBE])[0], engine([_PROBE])[0]):
                return
        self._may_end_word = np.zeros_like(may_end_word)

    def encode(self, texts: list[str]) -> Encoded:
        # A thread that finds the cache busy does better to use another core than to wait.
        if not self._may_end_word.any() or not self._lock.acquire(blocking=False):
            return self._engine(texts)
        try:
            ids, id_bounds, data, ends = self._look_up(texts)
        finally:
            self._lock.release()
        lasts = np.flatnonzero(data.take(ends, mode="wrap") == _OPENING)
        return ids, [end - start for start, end in pairwise([0, *id_bounds[lasts + 1].tolist()])]

    def by_word(self, text: str) -> tuple[Ints, Ints, Ints]:
        """The text's ids, and the bounds of its words in those ids and in its UTF-8."""
        with self._lock:
            ids, id_bounds, _, ends = self._look_up([text])
        return ids, id_bounds, np.append(0, ends - 1)

    def cache_clear(self) -> None:
        """In place, since freed memory would still hold the words."""
        with self._lock:
            if size := len(self._id_bounds) - 1:
                self._slots[:] = self._words[: self._word_bounds[size]] = 0
                del self._ids[:], self._id_bounds[1:]

    def _clear(self, room: int) -> None:
        capacity = max(CAPACITY, room)
        self._slots = np.zeros(2 * capacity, np.int32)
        self._words = np.zeros(BYTES_A_WORD * capacity, np.uint8)
        self._word_bounds = np.zeros(capacity + 1, np.int32)
        self._ids: array[int] = array("i")
        self._id_bounds: array[int] = array("i", [0])

    def _look_up(self, texts: list[str]) -> tuple[Ints, Ints, Bytes, Entries]:
        data = np.frombuffer(bytes([_OPENING]).join([b"", *map(str.encode, texts)]), np.uint8)
        ends = _word_ends(data, self._may_end_word)
        size = len(self._id_bounds) - 1
        crowded = size + len(ends) >= len(self._word_bounds)
        if crowded or self._word_bounds[size] + len(data) > len(self._words):
            self._clear(len(data))
            size = 0
        try:
            entries, grown = _enter(
                data, ends, self._salt, self._slots, self._words, self._word_bounds, size
            )
            if grown > size:
                self._learn(self._word_bounds[size : grown + 1])
        except BaseException:
            # Words must not stay in the table without their ids.
            self._clear(0)
            raise
        ids, bounds = np.frombuffer(self._ids, np.int32), np.frombuffer(self._id_bounds, np.int32)
        return *_gather(entries, ids, bounds), data, ends

    def _learn(self, bounds: Entries) -> None:
        data, cuts = self._words[bounds[0] : bounds[-1]].tobytes(), (bounds - bounds[0]).tolist()
        words = list(map(data.__getitem__, map(slice, cuts, cuts[1:])))
        ids, lengths = self._engine(
            [it[1:].decode() if it[0] == _OPENING else self._opener + it.decode() for it in words]
        )
        counts = np.array(lengths)
        if self._opener:
            skipped = self._opener_ids * (self._words[bounds[:-1]] != _OPENING)
            ids = ids[np.arange(len(ids)) >= np.repeat(counts.cumsum() - counts + skipped, counts)]
            counts = np.maximum(0, counts - skipped)
        self._id_bounds.frombytes((counts.cumsum() + len(self._ids)).astype(np.int32).tobytes())
        self._ids.frombytes(ids.astype(np.int32).tobytes())
