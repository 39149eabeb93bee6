"""Payload lengths in the commands."""

from countermark.keys.keyring import Keyring
from countermark.keys.profile import Profile
from countermark.schemes.payload import Payload


def able_to_carry(ring: Keyring, stored: Profile, payload: str | None) -> Profile:
    if payload is not None:
        stored.check_carries(Payload.parse(payload).bits)
    return stored


def record_lengths(ring: Keyring, key: Profile) -> None:
    pass
