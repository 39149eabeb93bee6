"""Keys packed into one line of text, for an environment variable or a small secret file.

The line is `PREFIX`, and then the URL-safe Base64 of zlib-compressed JSON. That maps each key's
name to its stored profile and all that detection needs, except its tokenizer. The record of who
got which copy is left out too.
"""

import base64
import json
import os
import zlib
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from countermark.errors import KeyringError
from countermark.keys.access import keyring_access
from countermark.keys.keyring import PACKED_KEYS, Keyring
from countermark.keys.model_files import tokenizer_by_hash
from countermark.keys.profile import Profile, check_name
from countermark.keys.profile_file import dump_profile, parse_profile
from countermark.keys.recipients import Recipient, Recipients
from countermark.schemes.interfaces import Stage
from countermark.text.tokenizer import Tokenizer

PREFIX = "countermark-keys-1."
MAX_BYTES = 64_000_000


def pack(profiles: Iterable[Profile]) -> str:
    """The line that holds these keys. It is as secret as they are."""
    profiles = list(profiles)
    for profile in profiles:
        if profile.scheme.stage == Stage.LAYOUT:
            raise KeyringError(
                f"key {profile.name!r} keeps the documents that it marks, so it needs a folder"
            )
    keys = {
        it.name: {
            "profile": json.loads(dump_profile(it)),
            "payload_bits": it.payload_bits,
            "retired": it.retired,
            "boilerplate": None if it.boilerplate is None else it.boilerplate.tolist(),
            "recipients": [[who.name, who.number, who.added] for who in it.recipients],
        }
        for it in profiles
    }
    packed = zlib.compress(json.dumps(keys, separators=(",", ":")).encode(), 9)
    return PREFIX + base64.urlsafe_b64encode(packed).decode()


def _unpacked(line: bytes) -> dict[str, Any]:
    # Editors and secret stores wrap lines, and add a byte-order mark or a line end.
    line = b"".join(line.removeprefix(b"\xef\xbb\xbf").split())
    if not line.startswith(PREFIX.encode()):
        raise ValueError
    stream = zlib.decompressobj()
    data = stream.decompress(base64.urlsafe_b64decode(line[len(PREFIX) :]), MAX_BYTES)
    if not stream.eof:
        raise ValueError
    return dict(json.loads(data))


class PackedKeyring(Keyring):
    """What `Keyring` gives for a file, or for `PACKED_KEYS`. It is read-only."""

    def __init__(self, folder: str | Path | None = None) -> None:
        super().__init__(folder)
        self._read: tuple[object, dict[str, Profile]] = None, {}
        self._models: dict[str, Tokenizer] = {}

    def names(self) -> list[str]:
        return sorted(self._profiles())

    def stamp(self) -> frozenset[tuple[str, int, int]]:
        if self.folder == PACKED_KEYS:
            return frozenset()
        with keyring_access(self.folder):
            status = self.folder.stat()
        return frozenset({(str(status.st_ino), status.st_size, status.st_mtime_ns)})

    def holds(self, profile: Profile) -> bool:
        """While the file cannot be read, the keys that it last had are taken to be there."""
        own = self._read[1].get(profile.name)
        return own is not None and own.keys == profile.keys

    def _load(self, name: str) -> Profile:
        return self._profiles()[name]

    def _path(self, name: str, suffix: str) -> Path:
        raise KeyringError(self._read_only)

    def _store(self, profile: Profile) -> Profile:
        raise KeyringError(self._read_only)

    @property
    def _read_only(self) -> str:
        return f"the keys in {self.folder} are packed: change their keyring, and pack it again"

    def _profiles(self) -> dict[str, Profile]:
        if (stamp := self.stamp()) != self._read[0]:
            try:
                keys = _unpacked(self._line()).items()
                self._read = stamp, {name: self._profile(name, **it) for name, it in keys}
            except KeyringError:
                raise
            except (ValueError, TypeError, KeyError, OverflowError, RecursionError, zlib.error):
                raise KeyringError(
                    f"{self.folder} is neither a folder nor the whole output of this version's "
                    "countermark keys pack"
                ) from None
        return self._read[1]

    def _line(self) -> bytes:
        if self.folder == PACKED_KEYS:
            return os.environ.get(PACKED_KEYS.name[1:], "").encode()
        with keyring_access(self.folder), self.folder.open("rb") as file:
            return file.read(MAX_BYTES)

    def _profile(
        self,
        name: str,
        profile: dict[str, Any],
        payload_bits: list[int],
        retired: bool,
        boilerplate: list[list[int]] | None,
        recipients: list[list[str]],
    ) -> Profile:
        def tokenizer(digest: str) -> Tokenizer:
            return self._models.setdefault(digest, tokenizer_by_hash(profile["model"], digest))

        return replace(
            parse_profile(check_name(name), json.dumps(profile).encode(), tokenizer),
            payload_bits=tuple(payload_bits),
            retired=retired,
            boilerplate=None
            if boilerplate is None
            else np.array(boilerplate, np.uint64).reshape(-1, 2),
            recipients=Recipients.fixed((Recipient(*it) for it in recipients), self._read_only),
        )
