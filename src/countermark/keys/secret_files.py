"""Find the files that hold a key or the service's state, so that no copy of a folder has them.

Files are known by their content, since a backup may have any name.
"""

import base64
import bz2
import gzip
import lzma
import re
import tarfile
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import IO, Any

from countermark.errors import CountermarkError
from countermark.files.reading import read_secret
from countermark.keys.keyring import Keyring
from countermark.keys.originals import SIGNATURE, SUFFIX
from countermark.keys.packed import PREFIX
from countermark.keys.profile import Profile
from countermark.keys.profile_file import parse_profile
from countermark.text.tokenizer import Tokenizer

CHUNK_BYTES, OVERLAP_BYTES = 1 << 22, 1 << 16
# No larger file is tried as a profile, or as the secret that a key was made from.
SMALL_BYTES = 1 << 20
# How many archives deep the search goes.
NESTING = 3

# A profile, packed keys, a token's file, an original and an Ed25519 key in PKCS #8: a literal to
# find fast, then a pattern. \W covers the quotes and escapes of JSON that is stored in a string.
_FORMATS = (
    (b"tokenizer_sha256", re.compile(rb"keys\W{1,4}:[\Wn]{1,40}[0-9a-f]{32}")),
    (PREFIX.encode(), re.compile(re.escape(PREFIX).encode() + rb"[\w\s-]{100}")),
    (
        b"sha256",
        re.compile(rb"(?s)role\W+(ordinary|trusted|monitor|chat)\W.{0,80}sha256\W+[0-9a-f]{64}"),
    ),
    (SIGNATURE, re.compile(rb"PK\x05\x06.{0,18}" + SIGNATURE, re.DOTALL)),
    (b"BEGIN PRIVATE KEY", re.compile(rb"MC4CAQAwBQYDK2VwBCIEI[\w+/]{43}")),
)
_PACKINGS: dict[bytes, Any] = {b"\x1f\x8b": gzip, b"BZh": bz2, b"\xfd7zXZ": lzma}
_SIDE_FILE = re.compile(r"(?i).+\.(payload-\d+|boilerplate\.npy)")
# Other files have these suffixes too, so they count only beside a profile.
_PLAIN_SIDE_FILES = (".retired", ".shared", ".recipients", ".copies")


def _members(file: IO[bytes]) -> Iterator[IO[bytes]]:
    """What a ZIP, tar or compressed file holds. Other files hold nothing."""
    file.seek(0)
    head = file.read(262)
    file.seek(0)
    if head.startswith(b"PK"):
        with zipfile.ZipFile(file) as archive:
            yield from map(archive.open, archive.infolist())
    elif head[257:] == b"ustar":
        with tarfile.open(fileobj=file) as tar:
            yield from filter(None, (tar.extractfile(it) for it in tar if it.isfile()))
    for magic, module in _PACKINGS.items():
        if head.startswith(magic):
            yield module.open(file)


def _spellings(key: bytes) -> list[bytes]:
    """A key in hex, in both alphabets of Base64, and raw."""
    encoded = (encode(key)[:-2] for encode in (base64.b64encode, base64.urlsafe_b64encode))
    return [_folded(it) for it in (key.hex().encode(), *encoded, key)]


def _folded(data: bytes) -> bytes:
    """Bytes in lower case, and without what may stand between the digits of a dump or a listing."""
    unescaped = data.lower().replace(b"\\x", b"").replace(b"0x", b"")
    return unescaped.translate(None, b"\0 \t\r\n:,-")


def _holds_secret(file: IO[bytes], spellings: list[bytes], depth: int = 0) -> bool:
    data = b""
    while chunk := file.read(CHUNK_BYTES):
        # Without its zero bytes, UTF-16 reads as ASCII.
        text = (data := data[-OVERLAP_BYTES:] + chunk).replace(b"\0", b"")
        if any(literal in text and pattern.search(text) for literal, pattern in _FORMATS):
            return True
        folded = _folded(text)
        if any(it in folded for it in spellings):
            return True
    # Each unpacker has errors of its own for a damaged or encrypted file, which is then opaque.
    with suppress(Exception):
        members = _members(file) if depth < NESTING else ()
        return any(_holds_secret(it, spellings, depth + 1) for it in members)
    return False


def _profiles_in(paths: Iterable[Path]) -> Iterator[Profile]:
    for path in paths:
        with suppress(OSError, CountermarkError):
            if path.suffix == ".json" and path.is_file() and path.stat().st_size <= SMALL_BYTES:
                yield parse_profile("found", path.read_bytes(), lambda it: Tokenizer(it, bytes))


def _is_secret_of(path: Path, profiles: list[Profile]) -> bool:
    """Whether one of the keys was made from this file. Nothing else tells it from any other."""
    secret = read_secret(path) if path.stat().st_size <= SMALL_BYTES else b""
    for profile in profiles if secret else ():
        with suppress(CountermarkError):
            if profile.scheme.keys_from(secret)[0] == profile.keys[0]:
                return True
    return False


def _is_issued_payload(path: Path) -> bool:
    return path.name.startswith("for-") and path.parent.parent.suffix == f".{SUFFIX}"


def secret_files(
    paths: Iterable[Path], profile: Profile, keyring: Keyring | None = None
) -> set[Path]:
    """Those of the files and links that must not be published.

    They are any profile with its side files, packed keys, the service's tokens and signing key,
    archives of those, and links to them. A file that spells out a key, or is the secret behind one,
    is found for `profile`, the keys of `keyring` and of the default keyring, and the profiles among
    `paths`.
    """
    paths = list(paths)
    folders = {it.folder for it in (keyring, Keyring()) if it is not None}
    stored = chain.from_iterable(folder.glob("*.json") for folder in folders)
    profiles = list({it.keys: it for it in (profile, *_profiles_in([*stored, *paths]))}.values())
    keys = {key for it in profiles for key in it.keys}
    spellings = [it for key in keys for it in _spellings(key)]

    def is_secret(path: Path) -> bool:
        if path.is_dir():
            # A link to a keyring or a state folder, or to the folder that holds them.
            inside = (path.glob(f"{up}*.{kind}") for up in ("", "*/") for kind in ("json", "pem"))
            return any(is_secret(it) for it in chain(*inside) if it.is_file())
        if _SIDE_FILE.fullmatch(path.name) or _is_issued_payload(path):
            return True
        if not path.is_file():
            return False
        try:
            with path.open("rb") as file:
                return _holds_secret(file, spellings) or _is_secret_of(path, profiles)
        except OSError:
            # What cannot be read cannot be copied either, and the copying reports it.
            return False

    found = set(filter(is_secret, paths))
    homes = {path.parent for path in found if path.suffix == ".json"}
    return found | {
        path
        for path in paths
        if (path.suffix in _PLAIN_SIDE_FILES and path.with_suffix(".json") in found)
        or (re.fullmatch(r"[0-9a-f]{64}\.json", path.name) and path.parent.parent in homes)
    }
