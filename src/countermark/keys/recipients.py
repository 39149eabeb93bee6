"""A key's record of its recipients: each one's name and number, and the copies that they got.

A mark carries only the number, which is a keyed hash of the name. So copies of a key that never
meet give a name the same number, and two names the same one only once in 2³² pairs.
"""

import hmac
import re
import threading
import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import count
from pathlib import Path
from typing import Any, Self

import numpy as np

from countermark.errors import InputError
from countermark.kernels.arrays import Words
from countermark.keys.journal import Journal, Position
from countermark.schemes.payload import RECIPIENT_BITS

LONGEST_NAME = 256
_DIGITS = RECIPIENT_BITS // 4
_NUMBER = re.compile(f"[0-9a-f]{{{_DIGITS}}}")
# Controls, line separators, bidi overrides and halves of surrogate pairs.
_UNPRINTABLE = re.compile("[\0-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u206f\ud800-\udfff]")


@dataclass(frozen=True)
class Recipient:
    """Someone who gets marked text. `number` is their payload in hex, and `added` a UTC time."""

    name: str
    number: str
    added: str


@dataclass(frozen=True)
class Copy:
    """One marked text that a recipient got. `what` is a file's name, or "text" or "reply"."""

    recipient: str
    what: str
    sha256: str
    time: str


def checked_name(name: str) -> str:
    """A recipient's name as it is stored: in NFC, without white space around it."""
    if not isinstance(name, str):
        raise InputError("a recipient's name must be a string")
    name = name.strip()
    if not 0 < len(name) <= LONGEST_NAME or _UNPRINTABLE.search(name):
        raise InputError(
            f"a recipient's name is 1 to {LONGEST_NAME} characters on one line, with no control "
            "characters"
        )
    return unicodedata.normalize("NFC", name)


def _now() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


class Recipients:
    """The record in the files `stem`.recipients and `stem`.copies, or else in memory.

    It follows the files, so every call sees what other processes have added. Threads may share it.
    """

    _numbers: Words

    def __init__(self, stem: Path | None = None) -> None:
        self._names, self._copies = (
            Journal(stem and stem.with_name(f"{stem.name}.{suffix}"))
            for suffix in ("recipients", "copies")
        )
        self._lock, self._position = threading.RLock(), Position()
        self._forget()

    @classmethod
    def fixed(cls, recipients: Iterable[Recipient], refusal: str) -> Self:
        """A record of just these. Adding to it raises `refusal`, since nothing would be kept."""
        record = cls()
        record._names.append(map(vars, recipients))
        record._names.refusal = record._copies.refusal = refusal
        return record

    def __getstate__(self) -> dict[str, Any]:
        self._follow()
        return {name: value for name, value in vars(self).items() if name != "_lock"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _lock=threading.RLock())

    def __iter__(self) -> Iterator[Recipient]:
        """In the order in which they were added."""
        with self._lock:
            self._follow()
            return iter([*self._entries.values()])

    def __len__(self) -> int:
        with self._lock:
            self._follow()
            return len(self._latest)

    @property
    def damaged_lines(self) -> int:
        """How many lines were skipped. Adding a lost name again gives it its number back."""
        self._follow()
        return self._damaged

    def name_of(self, number: str | None) -> str | None:
        """Whose payload this is. None if it is nobody's, or if two names have had it."""
        if number is None or len(number) != _DIGITS:
            return None
        with self._lock:
            self._follow()
            return self._owners.get(number)

    def numbers(self) -> Words:
        """Every recipient's number."""
        with self._lock:
            self._follow()
            if len(self._numbers) != len(self._owners):
                self._numbers = np.array([int(it, 16) for it in self._owners], np.uint64)
            return self._numbers

    def add(self, names: Iterable[str], secret: bytes) -> list[Recipient]:
        """The recipient of each name. The new ones are stored together, or not at all."""
        if isinstance(names, str):
            raise InputError("give a list of names, even for one recipient")
        names = list(map(checked_name, names))
        with self._lock:
            if self._lacking(names):
                with self._names.locked():
                    self._names.append(map(vars, self._numbered(self._lacking(names), secret)))
                self._follow()
            return [self._latest[name] for name in names]

    def copies(self) -> list[Copy]:
        """Every copy that was marked for a recipient, oldest first."""
        fields = Copy.__dataclass_fields__
        entries = self._copies.read().entries
        found = [
            Copy(**it)
            for it in entries
            if it.keys() == fields.keys() and all(isinstance(value, str) for value in it.values())
        ]
        return sorted(found, key=lambda copy: copy.time)

    def note_copy(self, name: str, what: str, sha256: str) -> None:
        """Record that this recipient got a copy with this hash."""
        with self._copies.locked():
            self._copies.append([vars(Copy(checked_name(name), what, sha256, _now()))])

    def merge(self, other: "Recipients") -> None:
        """Add what another copy of the key has recorded."""
        if entries := list(other):
            with self._lock, self._names.locked():
                self._follow()
                new = (it for it in entries if (it.name, it.number) not in self._entries)
                self._names.append(map(vars, new))
        if copies := other.copies():
            with self._copies.locked():
                known = set(self.copies())
                self._copies.append(vars(it) for it in copies if it not in known)

    def _lacking(self, names: list[str]) -> list[str]:
        """The names with no number, or with one that a merge showed to be someone else's too."""
        self._follow()
        return [
            name
            for name in dict.fromkeys(names)
            if name not in self._latest or self._owners[self._latest[name].number] is None
        ]

    def _numbered(self, names: list[str], secret: bytes) -> Iterator[Recipient]:
        given, now = set[str](), _now()
        for name in names:
            hashes = (hmac.digest(secret, f"{it} {name}".encode(), "sha256") for it in count())
            numbers = (it.hex()[:_DIGITS] for it in hashes)
            number = next(it for it in numbers if it not in self._owners and it not in given)
            given.add(number)
            yield Recipient(name, number, now)

    def _forget(self) -> None:
        self._entries: dict[tuple[str, str], Recipient] = {}
        self._latest: dict[str, Recipient] = {}
        self._owners: dict[str, str | None] = {}
        self._numbers, self._damaged = np.empty(0, np.uint64), 0

    def _follow(self) -> None:
        with self._lock:
            entries, self._position, is_whole = self._names.read(self._position)
            if is_whole:
                self._forget()
            for entry in entries:
                name, number, added = (entry.get(it) for it in ("name", "number", "added"))
                if isinstance(name, str) and isinstance(number, str) and _NUMBER.fullmatch(number):
                    self._take(Recipient(name, number, str(added)))
                else:
                    self._damaged += 1

    def _take(self, recipient: Recipient) -> None:
        name, number = recipient.name, recipient.number
        if (name, number) not in self._entries:
            self._entries[name, number] = self._latest[name] = recipient
            self._owners[number] = None if number in self._owners else name
