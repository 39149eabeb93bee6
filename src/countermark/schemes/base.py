"""What every scheme is: frozen settings, plus how it embeds and how it scores."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import ClassVar

from pydantic import BaseModel, ConfigDict

from countermark.schemes.payload import Payload


class Scheme(BaseModel, ABC):
    """The fields are the settings of `keygen --set`, and are stored in the profile."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    name: ClassVar[str]

    @property
    @abstractmethod
    def layer_names(self) -> tuple[str, ...]:
        """One name for each subkey, outermost first."""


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


class TextScheme(Scheme):
    """A scheme that marks finished text, with no model. `key` is a 32-byte subkey."""

    @abstractmethod
    def capacity(self, text: str) -> int:
        """How many bits the text's carriers hold."""

    @abstractmethod
    def bits_needed(self, payload: Payload | None) -> int:
        """The least capacity that `embed` accepts for this payload."""

    @abstractmethod
    def embed(self, key: bytes, chunks: Iterable[str], payload: Payload | None) -> Iterator[str]:
        """Mark a stream of text. The output does not depend on where the chunks are cut."""

    @abstractmethod
    def read(self, key: bytes, text: str) -> list[Finding]:
        """Every stretch that may hold this key's mark. The caller applies the threshold."""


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
