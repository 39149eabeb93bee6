"""HLLMW: KGW while generating, then 64 bits in the characters that name the model."""

import hmac
import math
import unicodedata
from dataclasses import replace
from typing import Literal

from countermark.schemes.base import Finding, SealedScheme
from countermark.schemes.format import positional
from countermark.schemes.format.homoglyph import Homoglyph, restore
from countermark.schemes.payload import Payload
from countermark.schemes.subkeys import subkey
from countermark.schemes.tokens.kgw import Kgw

SEAL_BITS = 64


def _seal_bits(key: bytes, text: str, fingerprint: str) -> Payload:
    """Keyed, because a plain hash of open weights is one that anybody could compute."""
    # Saving a file may change its line ends, mark and accents. None of those is an edit.
    words = unicodedata.normalize("NFC", restore(text.removeprefix("\ufeff"))).split()
    message = f"{fingerprint} {' '.join(words)}".encode(errors="replace")
    digest = hmac.digest(subkey(key, "seal"), message, "sha256")
    return Payload(int.from_bytes(digest[: SEAL_BITS // 8]), SEAL_BITS)


class Hllmw(Kgw, SealedScheme):
    """`code="positional"` writes the bits as the thesis does, so any edit loses them."""

    name = "hllmw"

    code: Literal["fountain", "positional"] = "fountain"

    @property
    def layer_names(self) -> tuple[str, ...]:
        return ("green", "characters")

    @property
    def token_layers(self) -> int:
        return 1

    @property
    def carrier(self) -> Homoglyph:
        return Homoglyph(code=self.code)

    def seal(self, key: bytes, text: str, fingerprint: str) -> str:
        bits = _seal_bits(key, text, fingerprint)
        if self.code == "positional":
            return "".join(positional.write([text], bits))
        return "".join(self.carrier.embed(subkey(key, fingerprint), [text], bits))

    def read_seal(self, key: bytes, text: str, fingerprint: str) -> list[Finding]:
        """The bits are no message for the reader. They show whether the text is as it was made."""
        if self.code == "positional":
            if positional.extract(text, SEAL_BITS) != _seal_bits(key, text, fingerprint):
                return []
            return [Finding(0, len(text), -SEAL_BITS * math.log(2), intact=True)]
        return [
            replace(
                found,
                payload=None,
                payload_error=None,
                intact=found.payload == _seal_bits(key, text, fingerprint),
            )
            for found in self.carrier.read(subkey(key, fingerprint), text)
        ]
