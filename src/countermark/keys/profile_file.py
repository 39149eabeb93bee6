"""The stored form of a profile: one JSON object.

Format 2 lists the key's payload lengths, under the checksum. Format 1 left them to empty files
beside the profile, which `Keyring` reads.
"""

import hashlib
import json
from collections.abc import Callable
from typing import Any

from countermark.errors import CountermarkError, KeyringError
from countermark.keys.profile import FORMAT_VERSION, Profile
from countermark.schemes import make_scheme
from countermark.text.tokenizer import Tokenizer

# A slip in any of these would turn every answer into "not found". The model may be renamed.
_CHECKED = ("format", "scheme", "settings", "tokenizer_sha256", "model_fingerprint", "keys")


def _checksum(record: dict[str, Any]) -> str:
    names = _CHECKED if record["format"] == 1 else (*_CHECKED, "payload_bits")
    checked = json.dumps({name: record[name] for name in names}, sort_keys=True)
    return hashlib.sha256(checked.encode()).hexdigest()[:16]


def dump_profile(profile: Profile) -> bytes:
    """The file's bytes, with the secret keys in the clear."""
    record: dict[str, Any] = {
        "format": profile.format,
        "scheme": profile.scheme.name,
        "settings": profile.scheme.model_dump(mode="json"),
        "model": profile.model,
        "tokenizer_sha256": profile.tokenizer.digest if profile.tokenizer else None,
        "model_fingerprint": profile.model_fingerprint,
        "keys": [key.hex() for key in profile.keys],
    }
    if profile.has_fixed_payload_bits:
        record["payload_bits"] = profile.payload_bits
    return json.dumps(record | {"checksum": _checksum(record)}, indent=2).encode() + b"\n"


def profile_digest(profile: Profile) -> str:
    """SHA-256 of the stored profile and its calibration, which is safe to show.

    It leaves out the key's name, and the payload lengths of a format 1 key.
    """
    known = b"" if profile.boilerplate is None else profile.boilerplate.tobytes()
    return hashlib.sha256(dump_profile(profile) + known).hexdigest()


def parse_profile(name: str, data: bytes, tokenizer: Callable[[str], Tokenizer]) -> Profile:
    """The profile in a file's bytes. No error quotes them, since they hold the keys.

    `tokenizer` loads a stored tokenizer by its hash.
    """
    try:
        record = json.loads(data)
        newer = record["format"] > FORMAT_VERSION
        intact = not newer and record["checksum"] == _checksum(record)
        intact = intact and isinstance(
            record["model"], str if record["tokenizer_sha256"] else object
        )
    except (ValueError, KeyError, TypeError, RecursionError):
        newer = intact = False
    if newer:
        raise KeyringError(f"key {name!r} was made by a newer Countermark: upgrade to use it")
    if not intact:
        raise KeyringError(f"the profile of key {name!r} is damaged: restore it from a backup")
    try:
        scheme = make_scheme(record["scheme"], record["settings"])
    except CountermarkError as error:
        raise KeyringError(f"cannot use key {name!r}: {error}") from None
    return Profile(
        name,
        scheme,
        tuple(map(bytes.fromhex, record["keys"])),
        record["model"],
        tokenizer(record["tokenizer_sha256"]) if record["tokenizer_sha256"] else None,
        record["model_fingerprint"],
        () if record["format"] == 1 else tuple(record["payload_bits"]),
        format=record["format"],
    )
