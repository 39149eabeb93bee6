"""The documents that a key has marked in place, encrypted, and the payloads issued for each.

A stored key has the folder NAME.originals, with a folder for each document. That holds an empty
file for each payload, and a ZIP of parts under AES-256-GCM. Files are only ever added, so writers
need no lock.
"""

import io
import os
import re
import zipfile
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from countermark.errors import KeyringError, needs_extra
from countermark.files.atomic import write_atomically
from countermark.keys.access import keyring_access

SUFFIX, PARTS = "originals", "parts.sealed"
# The comment of each ZIP, by which a copy under any name is known for a part of a key.
SIGNATURE = b"countermark sealed original 1"
_ID, _PAYLOAD = re.compile("[0-9a-f]{32}"), re.compile("for-([0-9a-f]*)")
_NONCE_BYTES = 12


def _cipher(key: bytes) -> Any:
    with needs_extra("layout"):
        from cryptography.hazmat.primitives.ciphers.aead import AESGCM

    return AESGCM(key)


class Originals:
    """Those in `folder`, or else in memory. Every call sees what other processes have added."""

    def __init__(self, folder: Path | None = None) -> None:
        self._folder = folder
        self._held: dict[str, tuple[bytes, set[str]]] = {}

    def ids(self) -> list[str]:
        if not self._folder:
            return sorted(self._held)
        with keyring_access(self._folder), suppress(FileNotFoundError):
            folders = (it for it in self._folder.iterdir() if _ID.fullmatch(it.name))
            return sorted(it.name for it in folders if (it / PARTS).exists())
        return []

    def add(self, id: str, key: bytes, parts: Iterable[tuple[str, bytes]]) -> None:
        """Keep a document's named parts. Each is bound to its place, so none can be swapped."""
        cipher, file = _cipher(key), io.BytesIO()
        with zipfile.ZipFile(file, "w") as archive:
            archive.comment = SIGNATURE
            for name, data in parts:
                nonce = os.urandom(_NONCE_BYTES)
                archive.writestr(name, nonce + cipher.encrypt(nonce, data, f"{id}/{name}".encode()))
        self._keep(id, file.getvalue())

    def read(self, id: str, key: bytes, name: str) -> bytes:
        cipher = _cipher(key)
        from cryptography.exceptions import InvalidTag

        source = self._folder / id / PARTS if self._folder else io.BytesIO(self._held[id][0])
        try:
            with keyring_access(self._folder), zipfile.ZipFile(source) as archive:
                data = archive.read(name)
            nonce, sealed = data[:_NONCE_BYTES], data[_NONCE_BYTES:]
            return bytes(cipher.decrypt(nonce, sealed, f"{id}/{name}".encode()))
        except (InvalidTag, KeyError, zipfile.BadZipFile):
            raise KeyringError(
                f"{source} is damaged or of another key: restore it from a backup, or delete it "
                "and mark that document again"
            ) from None

    def is_whole(self, id: str) -> bool:
        """Whether each of the document's parts has its checksum. That needs no key."""
        with suppress(zipfile.BadZipFile), zipfile.ZipFile(io.BytesIO(self._sealed(id))) as archive:
            return archive.testzip() is None
        return False

    def payloads(self, id: str) -> list[str]:
        """In hex. A copy without a payload counts as an empty one."""
        if not self._folder:
            return sorted(self._held[id][1])
        with keyring_access(self._folder):
            found = (_PAYLOAD.fullmatch(it.name) for it in (self._folder / id).iterdir())
            return sorted(it[1] for it in found if it)

    def issue(self, id: str, payload: str) -> None:
        """Record that a copy of this document carries the payload."""
        if not self._folder:
            self._held[id][1].add(payload)
            return
        with keyring_access(self._folder), suppress(FileExistsError):
            write_atomically(self._folder / id / f"for-{payload}", [])

    def merge(self, other: "Originals") -> None:
        """Take what another copy of the same key has."""
        own = set(self.ids())
        for id in other.ids():
            if id not in own:
                self._keep(id, other._sealed(id))
            for payload in set(other.payloads(id)) - set(self.payloads(id)):
                self.issue(id, payload)

    def _sealed(self, id: str) -> bytes:
        with keyring_access(self._folder):
            return (self._folder / id / PARTS).read_bytes() if self._folder else self._held[id][0]

    def _keep(self, id: str, sealed: bytes) -> None:
        if not self._folder:
            self._held.setdefault(id, (sealed, set()))
            return
        with keyring_access(self._folder):
            for folder in (self._folder, self._folder / id):
                folder.mkdir(mode=0o700, exist_ok=True)
            with suppress(FileExistsError):
                write_atomically(self._folder / id / PARTS, [sealed])
