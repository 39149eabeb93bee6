"""What the commands do when a model's key writes a payload of a new length."""

from countermark.cli.terminal import tell
from countermark.errors import CountermarkError
from countermark.keys.keyring import Keyring
from countermark.keys.profile import Profile
from countermark.schemes.payload import Payload


def able_to_carry(ring: Keyring, stored: Profile, payload: str | None) -> Profile:
    """The key with this payload's length. Nothing is stored until `record_lengths`."""
    if payload is None or (bits := Payload.parse(payload).bits) in stored.payload_bits:
        return stored
    key = stored.with_payload_bits(bits)
    if ring.is_shared(key.name):
        raise CountermarkError(
            f"key {key.name!r} has copies that would not find {bits}-bit payloads: run "
            f"countermark keys allow-payloads {key.name} {bits}, and export it to them again"
        )
    return key


def record_lengths(ring: Keyring, key: Profile) -> None:
    for bits in set(key.payload_bits) - set(ring[key.name].payload_bits):
        ring.allow_payloads(key.name, bits=bits)
        tell(f"Key {key.name} now carries {bits}-bit payloads. Back the keyring up again.")
