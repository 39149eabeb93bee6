"""A profile: everything that the marking side and the detecting side must agree on."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Self

import numpy as np

from countermark.errors import CountermarkError
from countermark.kernels.arrays import Words
from countermark.keys.model_files import (
    DEFAULT_MODEL,
    model_config,
    model_fingerprint,
    model_tokenizer,
)
from countermark.schemes import DEFAULT_SCHEME, make_scheme
from countermark.schemes.base import Scheme, SealedScheme, TextScheme
from countermark.schemes.payload import PAYLOAD_BITS, Payload
from countermark.schemes.tokens.base import PayloadScheme, TokenScheme
from countermark.schemes.tokens.keyed import KeyedScheme
from countermark.text.tokenizer import Tokenizer

FORMAT_VERSION = 2
NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,63}")


def check_name(name: str) -> str:
    """Names become file names, so they cannot be paths."""
    if not NAME.fullmatch(name):
        raise CountermarkError(
            "a key's name is 1 to 64 letters, digits, dots, dashes and underscores, "
            "starting with a letter or digit"
        )
    return name


@dataclass(frozen=True, eq=False)
class Profile:
    """Make one with `Keyring.create`, or with `Profile.create` if it need not be stored.

    `keys` has one subkey for each layer, or only the first in an export. `payload_bits` lists the
    payload lengths that the key writes and detection searches for. `boilerplate` is [tickets, 2]:
    a name and a layer. `format` is that of the stored profile: see `profile_file`.
    """

    name: str
    scheme: Scheme
    keys: tuple[bytes, ...] = field(repr=False)
    model: str | None = None
    tokenizer: Tokenizer | None = field(default=None, repr=False)
    model_fingerprint: str | None = field(default=None, repr=False)
    payload_bits: tuple[int, ...] = ()
    boilerplate: Words | None = field(default=None, repr=False)
    retired: bool = False
    format: int = FORMAT_VERSION

    @classmethod
    def create(
        cls,
        name: str,
        *,
        model: str | Path | None = None,
        scheme: str = DEFAULT_SCHEME,
        settings: Mapping[str, Any] | None = None,
        secret: bytes | None = None,
        fit: Sequence[str] | None = None,
        payload_bits: int | Sequence[int] | None = None,
    ) -> Self:
        """The secret comes from the operating system unless you bring one.

        `fit` holds texts like those to be marked, for a scheme that learns from them.
        `payload_bits` gives every payload length that a model's key will ever write.
        """
        check_name(name)
        chosen = make_scheme(scheme, settings or {})
        keys = chosen.keys_from(secret)
        chosen = chosen.fitted(keys, fit)
        profile = cls(name, chosen, keys)
        for bits in [payload_bits] if isinstance(payload_bits, int) else payload_bits or ():
            profile = profile.with_payload_bits(bits)
        if not chosen.needs_model:
            return profile
        model = DEFAULT_MODEL if model is None else model
        model = str(Path(model).resolve() if model and Path(model).is_dir() else model)
        chosen = chosen.for_model(partial(model_config, model))
        fingerprint = model_fingerprint(model) if isinstance(chosen, SealedScheme) else None
        tokenizer = model_tokenizer(model)
        return cls(name, chosen, keys, model, tokenizer, fingerprint, profile.payload_bits)

    @property
    def has_fixed_payload_bits(self) -> bool:
        """Whether the profile itself lists the payload lengths, so that every copy has them all."""
        return self.format > 1

    @property
    def is_partial(self) -> bool:
        """Whether this is an export that lacks the inner keys."""
        return len(self.keys) < len(self.scheme.layer_names)

    def outer_only(self) -> Self:
        """A copy for outsiders. It finds the first layer, and cannot forge or read the others."""
        if len(self.scheme.layer_names) == 1:
            raise CountermarkError(f"key {self.name!r} has one layer, so nothing can be held back")
        known = self.boilerplate
        outer = None if known is None else known[known[:, 1] == 0]
        return replace(self, keys=self.keys[:1], boilerplate=outer)

    def with_payload_bits(self, bits: int) -> Self:
        """A copy that also writes and reads payloads of this length."""
        if isinstance(self.scheme, TextScheme):
            raise CountermarkError(f"{self.scheme.name} needs no payload length: leave it out")
        if not isinstance(self.scheme, PayloadScheme):
            raise CountermarkError(
                f"key {self.name!r} is {self.scheme.name}, whose tokens carry no payload"
            )
        if bits not in PAYLOAD_BITS:
            raise CountermarkError("a payload has 8 to 64 bits, in steps of 4")
        return replace(self, payload_bits=tuple(sorted({*self.payload_bits, bits})))

    def with_more_boilerplate(self, boilerplate: Words) -> Self:
        """A copy that leaves these tickets unscored, and still those that it knew."""
        known = [it for it in (self.boilerplate, boilerplate) if it is not None]
        return replace(self, boilerplate=np.unique(np.concatenate(known), axis=0))

    @cached_property
    def readings(self) -> dict[int, KeyedScheme]:
        """The keyed token scheme for each payload length, and at 0 for no payload."""
        if not isinstance(self.scheme, TokenScheme):
            return {}
        names = None if self.boilerplate is None else self.boilerplate[:, 0].copy()
        if names is not None:
            names.sort()
        return {
            bits: KeyedScheme(self.scheme, self.keys, payload_bits=bits, boilerplate=names)
            for bits in (0, *self.payload_bits)
        }

    def check_can_mark(self) -> None:
        if self.is_partial:
            raise CountermarkError(f"key {self.name!r} is an outer-only export: it only detects")
        if self.retired:
            raise CountermarkError(f"key {self.name!r} is retired: it only detects")
        if self.scheme.detects_only:
            raise CountermarkError(f"key {self.name!r} is {self.scheme.name}, which only detects")

    def writer(self, payload: Payload | None) -> KeyedScheme:
        """The keyed scheme that generates with this payload."""
        self.check_can_mark()
        if not self.readings:
            raise CountermarkError(
                f"key {self.name!r} marks existing text ({self.scheme.name}): use mark"
            )
        if payload:
            self.check_carries(payload.bits)
        return self.readings[payload.bits if payload else 0]

    def check_carries(self, bits: int) -> None:
        """Refuse a payload length that this key's copies and backups would not search for."""
        if bits in self.payload_bits:
            return
        # Raises if the scheme has no room for such a payload at all.
        self.with_payload_bits(bits)
        problem = f"key {self.name!r} carries no {bits}-bit payloads"
        if self.payload_bits:
            digits = " or ".join(str(length // 4) for length in self.payload_bits)
            raise CountermarkError(f"{problem}: write the payload with {digits} hex digits")
        if self.has_fixed_payload_bits:
            raise CountermarkError(
                f"{problem}: make a key that does, with countermark keygen NAME --payload-bits "
                f"{bits}. Lengths are fixed at the start, so that every backup finds all texts"
            )
        raise CountermarkError(
            f"{problem}: run countermark keys allow-payloads {self.name} {bits}, and then back it "
            "up and export it again"
        )

    def check_vocabulary(self, vocabulary: Mapping[str, int], model: str) -> None:
        """Text from a model with other token ids could never be detected. Added tokens are fine."""
        assert self.tokenizer is not None
        if not self.tokenizer.has_ids_of(vocabulary):
            raise CountermarkError(
                f"{model} has another tokenizer than key {self.name!r}, which is for {self.model}"
            )
