"""What the commands do when a model's key writes a payload of a new length."""

from countermark.cli.terminal import tell
from countermark.errors import CountermarkError
from countermark.keys.keyring import Keyring
from countermark.keys.profile import Profile


def allow_payloads(ring: Keyring, stored: Profile, bits: int) -> None:
    if bits in stored.payload_bits:
        return
    if ring.is_shared(stored.name):
        raise CountermarkError(
            f"key {stored.name!r} has copies that would not find a {bits}-bit payload: run "
            f"countermark keys allow-payloads {stored.name} {bits}, and export it to them again"
        )
    ring.allow_payloads(stored.name, bits=bits)
    tell(f"Key {stored.name} now carries {bits}-bit payloads. Back the keyring up again.")
