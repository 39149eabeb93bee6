"""Backs a keyring up, and checks one, alone or against its backup."""

import os
from collections.abc import Iterator
from pathlib import Path

from countermark.errors import CountermarkError, KeyringError
from countermark.keys.keyring import Keyring
from countermark.keys.profile import Profile
from countermark.keys.profile_file import dump_profile


def back_up(keyring: Keyring, folder: str | Path) -> Keyring:
    """Copy every key into the keyring in `folder`, which loses nothing, and check the copy."""
    backup = Keyring(folder)
    if backup.folder.resolve() == keyring.folder.resolve():
        raise KeyringError("a backup needs another folder than the keyring's own")
    _check_has_keys(keyring)
    for profile in list(keyring):
        backup.add(profile)
    for problem in problems(keyring, backup):
        raise KeyringError(f"the backup is not sound: {problem}")
    return backup


def problems(keyring: Keyring, backup: Keyring | None = None) -> Iterator[str]:
    """What would lose marks or leak a key: one line for each damaged, open or missing part."""
    _check_has_keys(keyring)
    for name in keyring.names():
        try:
            profile = _loaded_whole(keyring, name)
            if count := profile.recipients.damaged_lines:
                yield (
                    f"key {name!r}: {count} lines of {keyring.folder / name}.recipients are "
                    "damaged: delete them, and add those names again"
                )
            if backup is not None:
                copy = _loaded_whole(backup, name)
                for part in _lacking(copy, profile, keeps_copies=backup.folder.is_dir()):
                    yield f"key {name!r}: {backup.folder} lacks {part}"
        except CountermarkError as error:
            yield str(error)
    for each in (keyring, backup):
        if each is not None and _is_open(each.folder):
            yield f"every user can read the keys in {each.folder}: use chmod o-rwx"


def _check_has_keys(keyring: Keyring) -> None:
    if not len(keyring):
        raise KeyringError(f"there are no keys in {keyring.folder}")


def _loaded_whole(keyring: Keyring, name: str) -> Profile:
    profile = keyring[name]
    if profile.tokenizer:
        # Reading checks its hash.
        profile.tokenizer.read()
    for document in profile.originals.ids():
        if not profile.originals.is_whole(document):
            raise KeyringError(f"key {name!r}: original {document} in {keyring.folder} is damaged")
    return profile


def _lacking(copy: Profile, profile: Profile, *, keeps_copies: bool) -> list[str]:
    """The parts of `profile` that `copy` does not have. Packed keys keep no record of copies."""

    def tickets(key: Profile) -> set[tuple[int, ...]]:
        return set() if key.boilerplate is None else set(map(tuple, key.boilerplate.tolist()))

    def numbers(key: Profile) -> set[tuple[str, str]]:
        return {(it.name, it.number) for it in key.recipients}

    def documents(key: Profile) -> set[tuple[str, str]]:
        return {(id, it) for id in key.originals.ids() for it in key.originals.payloads(id)}

    if dump_profile(copy) != dump_profile(profile):
        return ["it: the key of that name there is another, or only its outer layer"]
    parts = {
        "a payload length": set(profile.payload_bits) - set(copy.payload_bits),
        "its retirement": profile.retired and not copy.retired,
        "some of its calibration": tickets(profile) - tickets(copy),
        "some of its recipients": numbers(profile) - numbers(copy),
        "some of its record of copies": keeps_copies
        and set(profile.recipients.copies()) - set(copy.recipients.copies()),
        "some of its marked documents": documents(profile) - documents(copy),
    }
    return [part for part, is_lacking in parts.items() if is_lacking]


def _is_open(path: Path) -> bool:
    if os.name != "posix" or not path.exists():
        return False
    if path.is_file():
        return bool(path.stat().st_mode & 0o004)
    return bool(path.stat().st_mode & 0o001) and any(map(_is_open, path.glob("*.json")))
