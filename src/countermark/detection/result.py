"""What detection answers. Every `log10_p` is corrected for all the searches that were made."""

import math
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

Verdict = Literal["marked", "not_found", "too_short"]


def log10(log_p: float) -> float:
    return float(log_p) / math.log(10) + 0.0


@dataclass(frozen=True)
class Layer:
    """One subkey's own evidence. `z` is the papers' score, and decides nothing."""

    name: str
    found: bool
    log10_p: float
    z: float | None = None


@dataclass(frozen=True)
class Fisher:
    """The layers' z-scores joined as in the nested paper: approximate and uncorrected."""

    chi_square: float
    log10_p: float


@dataclass(frozen=True)
class Span:
    """A marked passage, in characters of the input.

    `payload_error` bounds the chance that `payload` is the wrong one. `payload_bits` is set also
    where a payload is seen but cannot be named. `intact` is set by character marks: true
    for a whole marked text with no edit.
    """

    start: int
    end: int
    key: str
    log10_p: float
    payload: str | None = None
    payload_error: float | None = None
    payload_bits: int | None = None
    intact: bool | None = None


@dataclass(frozen=True)
class Detection:
    """`not_found` says that no key's mark was seen. It does not say that a human wrote the text.

    `key`, `model`, `scheme` and `payload` belong to the strongest mark, and `spans` lists them all.
    `outer_only` says that this key is an export, with which only the first layer could be checked.
    `inner_missing` says that the text shows the first layer and clearly no other, as a holder of
    such an export would write it. `guessable_key` says that the key is another tool's published
    example or a small number, so that anyone may have used it: `model` is then left out.
    `shades` holds (start, end, layer) for each scored token of a span, if it was asked for; layer 0
    means that the token shows no mark.
    """

    verdict: Verdict
    log10_p: float
    tokens_scored: int
    keys_searched: int
    key: str | None = None
    model: str | None = None
    scheme: str | None = None
    payload: str | None = None
    payload_error: float | None = None
    payload_bits: int | None = None
    intact: bool | None = None
    outer_only: bool = False
    inner_missing: bool = False
    guessable_key: bool = False
    layers: tuple[Layer, ...] = ()
    fisher: Fisher | None = None
    spans: tuple[Span, ...] = ()
    shades: tuple[tuple[int, int, int], ...] = field(default=(), repr=False)

    @property
    def marked(self) -> bool:
        return self.verdict == "marked"

    def to_dict(self) -> dict[str, Any]:
        """The object that `detect --json` prints."""
        return {
            **{name: value for name, value in vars(self).items() if name != "shades"},
            "layers": [vars(layer).copy() for layer in self.layers],
            "fisher": vars(self.fisher).copy() if self.fisher else None,
            "spans": [asdict(span) for span in self.spans],
        }
