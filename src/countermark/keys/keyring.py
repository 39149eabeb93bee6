"""A folder of profiles, with the tokenizers that they need."""

import hashlib
import io
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import platformdirs

from countermark.errors import CountermarkError
from countermark.kernels.arrays import Words
from countermark.keys.profile import Profile, check_name
from countermark.keys.profile_file import dump_profile, parse_profile
from countermark.schemes import DEFAULT_SCHEME
from countermark.schemes.payload import PAYLOAD_BITS
from countermark.text.tokenizer import Tokenizer
from countermark.text.writing import write_atomically


class Keyring:
    """`folder`, else `COUNTERMARK_KEYRING`, else the user's data folder.

    A profile is written once. What a key learns later goes into files beside it.
    """

    def __init__(self, folder: str | Path | None = None) -> None:
        default = platformdirs.user_data_path("countermark") / "keyring"
        self.folder = Path(folder or os.environ.get("COUNTERMARK_KEYRING") or default).expanduser()
        self._tokenizers: dict[str, Tokenizer] = {}

    def __repr__(self) -> str:
        return f"Keyring({str(self.folder)!r})"

    def names(self) -> list[str]:
        # Hidden files are drafts, or the notes that macOS leaves on shared disks.
        return sorted(path.stem for path in self.folder.glob("[!.]*.json"))

    def __len__(self) -> int:
        return len(self.names())

    def __contains__(self, name: str) -> bool:
        return name in self.names()

    def __iter__(self) -> Iterator[Profile]:
        return (self[name] for name in self.names())

    def __getitem__(self, name: str) -> Profile:
        if not self._path(name, "json").exists():
            raise CountermarkError(f"no key named {name!r} in {self.folder}")
        with self._access():
            profile = parse_profile(name, self._path(name, "json").read_bytes(), self._tokenizer)
            lengths = [
                bits for bits in PAYLOAD_BITS if self._path(name, f"payload-{bits}").exists()
            ]
            return replace(
                profile, payload_bits=tuple(lengths), boilerplate=self._boilerplate(name)
            )

    def create(
        self,
        name: str,
        *,
        model: str | Path | None = None,
        scheme: str = DEFAULT_SCHEME,
        settings: Mapping[str, Any] | None = None,
        secret: bytes | None = None,
    ) -> Profile:
        """Make a key and store it. The arguments are those of `Profile.create`."""
        if self._path(name, "json").exists():
            raise self._taken(name)
        profile = Profile.create(name, model=model, scheme=scheme, settings=settings, secret=secret)
        return self._store(profile) if secret is None else self.add(profile)

    def add(self, profile: Profile) -> Profile:
        """Store a profile from elsewhere, such as `other[name].outer_only()`."""
        for other in self:
            if other.keys[0] == profile.keys[0] and other.name != profile.name:
                raise CountermarkError(
                    f"key {other.name!r} has the same secret, so their texts could be confused"
                )
        return self._store(profile)

    def allow_payloads(self, name: str, *, bits: int) -> Profile:
        """Record that the key writes payloads of this length, so that detection looks for them.

        Each length costs a search, which is why none is made for a key that never used one.
        """
        profile = self[name].with_payload_bits(bits)
        with self._access():
            self._path(name, f"payload-{bits}").touch(mode=0o600)
        return profile

    def set_boilerplate(self, name: str, boilerplate: Words) -> Profile:
        profile = replace(self[name], boilerplate=boilerplate)
        data = io.BytesIO()
        np.save(data, boilerplate)
        with self._access():
            write_atomically(self._path(name, "boilerplate.npy"), [data.getvalue()], replace=True)
        return profile

    def _path(self, name: str, suffix: str) -> Path:
        return self.folder / f"{check_name(name)}.{suffix}"

    def _tokenizer_path(self, digest: str) -> Path:
        return self.folder / "tokenizers" / f"{digest}.json"

    def _taken(self, name: str) -> CountermarkError:
        return CountermarkError(f"a key named {name!r} already exists in {self.folder}")

    @contextmanager
    def _access(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            path = error.filename or self.folder
            raise CountermarkError(f"cannot use the keyring: {path}: {error.strerror}") from None

    def _store(self, profile: Profile) -> Profile:
        with self._access():
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            if profile.tokenizer:
                path = self._tokenizer_path(profile.tokenizer.digest)
                path.parent.mkdir(mode=0o700, exist_ok=True)
                with suppress(FileExistsError):
                    write_atomically(path, [profile.tokenizer.read()])
            try:
                write_atomically(self._path(profile.name, "json"), [dump_profile(profile)])
            except FileExistsError:
                raise self._taken(profile.name) from None
        for bits in profile.payload_bits:
            self.allow_payloads(profile.name, bits=bits)
        if profile.boilerplate is not None:
            self.set_boilerplate(profile.name, profile.boilerplate)
        return self[profile.name]

    def _boilerplate(self, name: str) -> Words | None:
        path = self._path(name, "boilerplate.npy")
        try:
            return np.load(path).reshape(-1, 2) if path.exists() else None
        except (ValueError, EOFError):
            raise CountermarkError(f"{path} is damaged: delete it and calibrate again") from None

    def _tokenizer(self, digest: str) -> Tokenizer:
        stored = Tokenizer(digest, partial(self._read_tokenizer, digest))
        return self._tokenizers.setdefault(digest, stored)

    def _read_tokenizer(self, digest: str) -> bytes:
        path = self._tokenizer_path(digest)
        with self._access():
            definition = path.read_bytes()
        if hashlib.sha256(definition).hexdigest() != digest:
            raise CountermarkError(f"{path} is not the tokenizer that its keys were made with")
        return definition
