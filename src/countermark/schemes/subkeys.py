"""HKDF-SHA256 (RFC 5869), for outputs of one block."""

import hmac


def subkey(key: bytes, purpose: str) -> bytes:
    """HKDF-Expand. `key` must be uniform already, as `layer_keys` and this function's keys are."""
    return hmac.digest(key, purpose.encode() + b"\x01", "sha256")


def layer_keys(secret: bytes, scheme: str, layers: int) -> tuple[bytes, ...]:
    """One key for each layer. None of them tells anything of the others or of the secret."""
    master = hmac.digest(b"countermark", secret, "sha256")
    return tuple(subkey(master, f"{scheme}/{layer}") for layer in range(layers))
