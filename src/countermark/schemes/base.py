"""What every scheme is: frozen settings, plus how it embeds and how it scores."""

import secrets
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Self

from pydantic import BaseModel, ConfigDict

from countermark.errors import CountermarkError
from countermark.kernels.arrays import Ints
from countermark.schemes.payload import Payload
from countermark.schemes.subkeys import layer_keys

SECRET_BYTES = 32


class Scheme(BaseModel, ABC):
    """The fields are the settings of `keygen --set`, and are stored in the profile."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    name: ClassVar[str]
    # Whether a key belongs to one model, and keeps its tokenizer.
    needs_model: ClassVar[bool] = False
    # Whether the mark is one that only another tool writes.
    detects_only: ClassVar[bool] = False

    @property
    @abstractmethod
    def layer_names(self) -> tuple[str, ...]:
        """One name for each subkey, outermost first."""

    def shown_settings(self) -> dict[str, Any]:
        """All but those too bulky to read, such as learned ones, whose field has `repr=False`."""
        bulky = {name for name, field in type(self).model_fields.items() if not field.repr}
        return self.model_dump(mode="json", exclude=bulky)

    def keys_from(self, secret: bytes | None) -> tuple[bytes, ...]:
        """The subkeys of a new profile. Without a secret, the operating system gives one."""
        if secret is None:
            secret = secrets.token_bytes(SECRET_BYTES)
        if len(secret) < SECRET_BYTES:
            raise CountermarkError(f"a secret must be at least {SECRET_BYTES} bytes long")
        return layer_keys(secret, self.name, len(self.layer_names))

    def is_guessable(self, keys: Sequence[bytes]) -> bool:
        """Whether strangers may hold this key too, so that its mark names nobody."""
        return False

    def overlaps(self, keys: Sequence[bytes], other: "Scheme", other_keys: Sequence[bytes]) -> bool:
        """Whether two different keys are so alike that one's text could pass for the other's."""
        return False

    def fitted(self, keys: Sequence[bytes], texts: Sequence[str] | None) -> Self:
        """The scheme with whatever settings a new key learns from the user's own texts."""
        if texts is not None:
            raise CountermarkError(f"{self.name} learns nothing from texts: leave out fit")
        return self

    def for_model(self, config: Callable[[], Mapping[str, Any]]) -> Self:
        """The scheme with whatever settings a new key takes from its model's `config.json`."""
        return self


@dataclass(frozen=True)
class Finding:
    """A stretch of text in which a scheme sees its mark.

    `log_p` is a natural log, corrected for every search that the scheme made in the whole text.
    `payload` is set only if `payload_error`, a bound on the chance that it is wrong, is at most
    `MAX_PAYLOAD_ERROR`. `intact` says whether the stretch is a whole marked text with no edit,
    where the scheme can tell.
    """

    start: int
    end: int
    log_p: float
    payload: Payload | None = None
    payload_error: float | None = None
    intact: bool | None = None


class LayerEvidence(NamedTuple):
    """One layer's own test. `z` is the papers' score, where there is one."""

    name: str
    log_p: float
    z: float | None = None


@dataclass(frozen=True)
class Evidence:
    """A sequence's best test, on tokens `start` to `end`, corrected for the scheme's searches."""

    log_p: float
    tokens_scored: int
    start: int
    end: int
    layers: tuple[LayerEvidence, ...] = ()


class SequenceScheme(Scheme):
    """A scheme that tests a model's tokens in a way of its own, and not as a sum over contexts."""

    needs_model = True

    @abstractmethod
    def examine(self, keys: Sequence[bytes], tokens: Ints) -> Evidence: ...


class TextReader(Scheme):
    """A scheme whose mark is read from the text itself. `key` is a 32-byte subkey."""

    @abstractmethod
    def read(self, key: bytes, text: str) -> list[Finding]:
        """Every stretch that may hold this key's mark. The caller applies the threshold."""

    @abstractmethod
    def could_hold_mark(self, text: str) -> bool:
        """If not, the verdict is that the text is too short."""


class TextScheme(TextReader):
    """A scheme that marks finished text."""

    def could_hold_mark(self, text: str) -> bool:
        return self.capacity(text) >= self.bits_needed(None)

    @abstractmethod
    def capacity(self, text: str) -> int:
        """How many bits the text's carriers hold."""

    @abstractmethod
    def bits_needed(self, payload: Payload | None) -> int:
        """The least capacity that `embed` accepts for this payload."""

    @abstractmethod
    def embed(self, key: bytes, chunks: Iterable[str], payload: Payload | None) -> Iterator[str]:
        """Mark a stream of text. The output does not depend on where the chunks are cut."""


class SealedScheme(Scheme):
    """A scheme whose last layer ties the finished text to the model's parameters."""

    @property
    @abstractmethod
    def carrier(self) -> TextScheme: ...

    @abstractmethod
    def seal(self, key: bytes, text: str, fingerprint: str) -> str:
        """Raises `CapacityError` if the text is too short."""

    @abstractmethod
    def read_seal(self, key: bytes, text: str, fingerprint: str) -> list[Finding]: ...
