"""HLLMW, from the survey thesis: KGW while generating, then a seal in the characters.

The seal is 64 bits written with homoglyphs. It ties the finished text to the model's parameters.
"""

import hmac
import math
import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

from countermark.errors import CountermarkError
from countermark.kernels.arrays import Floats, Ints
from countermark.schemes.base import TextDetector
from countermark.schemes.format import positional
from countermark.schemes.format.homoglyph import Homoglyph, restore
from countermark.schemes.interfaces import (
    Editor,
    Finding,
    Issued,
    KeyMaterial,
    Outcome,
    SchemeDetector,
    Search,
    Stage,
)
from countermark.schemes.payload import Payload
from countermark.schemes.subkeys import subkey
from countermark.schemes.tokens.gpu_spec import GpuForm
from countermark.schemes.tokens.kgw import Kgw
from countermark.text.document import Batch

SEAL_BITS = 64
# The seal gives overwhelming evidence or none, so it needs little of the false-positive rate.
SEAL_SHARE = 0.01


def _seal_bits(key: bytes, text: str, fingerprint: str) -> Payload:
    """A MAC of the text and the model. A plain hash of open weights could be forged by anybody."""
    # Saving a file may change its line ends, byte-order mark and accents. None of those is an edit.
    words = unicodedata.normalize("NFC", restore(text.removeprefix("\ufeff"))).split()
    message = f"{fingerprint} {' '.join(words)}".encode(errors="replace")
    digest = hmac.digest(subkey(key, "seal"), message, "sha256")
    return Payload(int.from_bytes(digest[: SEAL_BITS // 8]), SEAL_BITS)


class Hllmw(Kgw):
    """HLLMW: a green list under the first subkey, and a seal under the second.

    `code="positional"` writes the seal as the thesis does, so that any edit loses it.
    """

    name = "hllmw"
    seals_replies = True
    stage = Stage.CHARACTERS

    code: Literal["fountain", "positional"] = "fountain"

    @property
    def layer_names(self) -> tuple[str, ...]:
        return ("green", "characters")

    @property
    def token_layers(self) -> int:
        return 1

    @property
    def carrier(self) -> Homoglyph:
        """The scheme that writes the seal's bits."""
        return Homoglyph(code=self.code)

    def gpu_form(self) -> GpuForm | None:
        return super().gpu_form()

    def build_detector(self, key: KeyMaterial, issued: Issued) -> SchemeDetector:
        tokens = super().build_detector(key, issued)
        if len(key.keys) < len(self.layer_names):
            return tokens
        assert key.model_fingerprint
        read = partial(self.read_seal, key.keys[-1], fingerprint=key.model_fingerprint)
        return _BothMarks(tokens, TextDetector("characters", read, self.carrier.could_hold_mark))

    def build_editor(self, key: KeyMaterial, payload: Payload | None) -> Editor:
        if payload:
            raise CountermarkError(f"the characters of {self.name} name the model: no payload")
        assert key.model_fingerprint
        return _Sealer(self, key.keys[-1], key.model_fingerprint)

    def seal(self, key: bytes, text: str, fingerprint: str) -> str:
        """The text with its seal. Raises `CapacityError` if it is too short."""
        bits = _seal_bits(key, text, fingerprint)
        if self.code == "positional":
            return "".join(positional.write([text], bits))
        return "".join(self.carrier.embed(subkey(key, fingerprint), [text], bits))

    def read_seal(self, key: bytes, text: str, fingerprint: str) -> list[Finding]:
        """The sealed spans. Their bits are no payload: they show whether the text is `intact`."""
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


@dataclass(frozen=True, repr=False)
class _Sealer(Editor):
    scheme: Hllmw
    key: bytes
    fingerprint: str

    def capacity(self, text: str) -> int:
        return self.scheme.carrier.capacity(text)

    def bits_needed(self) -> int:
        return self.scheme.carrier.bits_needed(Payload(0, SEAL_BITS))

    def stream(self, chunks: Iterable[str]) -> Iterator[str]:
        # The seal covers the whole text, so nothing can go out before its end.
        return iter([self.scheme.seal(self.key, "".join(chunks), self.fingerprint)])


class _BothMarks(SchemeDetector):
    """The tests of the tokens and of the seal, which share the false-positive rate."""

    def __init__(self, tokens: SchemeDetector, seal: SchemeDetector) -> None:
        self._tokens, self._seal, self.tokenizer = tokens, seal, tokens.tokenizer

    def detect(self, batch: Batch, search: Search) -> Iterator[Outcome]:
        def shared(share: float) -> Search:
            # Either test may pass alone, and the result then shows the other's layer too.
            return search._replace(bonferroni=search.bonferroni.share(share), all_layers=True)

        for tokens, seal in zip(
            self._tokens.detect(batch, shared(1 - SEAL_SHARE)),
            self._seal.detect(batch, shared(SEAL_SHARE)),
            strict=True,
        ):
            # A span that is marked in both ways is placed by its seal.
            unsealed = [
                found
                for found in tokens.findings
                if not any(found.start < it.end and it.start < found.end for it in seal.findings)
            ]
            yield tokens._replace(
                log_p=min(tokens.log_p, seal.log_p),
                layers=[*tokens.layers, *seal.layers],
                findings=[*seal.findings, *unsealed],
            )

    def detect_ids(self, tokens: Ints, bounds: Ints) -> tuple[Floats, Ints]:
        return self._tokens.detect_ids(tokens, bounds)
