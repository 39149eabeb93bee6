"""Mark text that already exists."""

from collections.abc import Iterable, Iterator
from contextlib import suppress

from countermark.errors import CapacityError, CountermarkError
from countermark.keys.keyring import as_profile
from countermark.keys.profile import Profile
from countermark.schemes.base import SealedScheme, TextScheme
from countermark.schemes.payload import Payload


def _text_scheme(profile: Profile) -> TextScheme:
    if isinstance(profile.scheme, SealedScheme):
        return profile.scheme.carrier
    if not isinstance(profile.scheme, TextScheme):
        raise CountermarkError(
            f"key {profile.name!r} marks a model's choice of words ({profile.scheme.name}): use "
            "generate, or make a key with --scheme homoglyph"
        )
    return profile.scheme


def capacity(profile: Profile | str, text: str) -> int:
    """How many bits the text's carriers hold: for the payload, and for the mark's own checks."""
    return _text_scheme(as_profile(profile)).capacity(text)


def mark_stream(
    profile: Profile | str, chunks: Iterable[str], *, payload: str | None = None
) -> Iterator[str]:
    """Like `mark`, for text that arrives in pieces. Where they are cut makes no difference."""
    profile = as_profile(profile)
    profile.check_can_mark()
    carrier = _text_scheme(profile)
    if not isinstance(profile.scheme, SealedScheme):
        message = None if payload is None else Payload.parse(payload)
        return carrier.embed(profile.keys[-1], chunks, message)
    if payload is not None:
        raise CountermarkError(
            f"the characters of {profile.scheme.name} name the model: no payload"
        )
    assert profile.model_fingerprint
    return iter([profile.scheme.seal(profile.keys[-1], "".join(chunks), profile.model_fingerprint)])


def mark(profile: Profile | str, text: str, *, payload: str | None = None) -> str:
    """`text` with the key's mark. Raises `CapacityError` if it is too short to carry one."""
    return "".join(mark_stream(profile, [text], payload=payload))


def finish(profile: Profile, generated: str) -> str:
    """A model's reply as it goes out: sealed, if the scheme has a seal and the text has room."""
    if isinstance(profile.scheme, SealedScheme):
        with suppress(CapacityError):
            return mark(profile, generated)
    return generated
