"""Mark text that already exists."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import TYPE_CHECKING

from countermark.editing.stacking import Keys, check_all_remain, layers_of
from countermark.errors import CapacityError
from countermark.keys.keyring import as_profile
from countermark.keys.profile import Profile

if TYPE_CHECKING:
    from countermark.models.causal_lm import LanguageModel


def capacity(profile: Profile | str, text: str) -> int:
    """How many bits the text's carriers hold: for the payload, and for the mark's own checks."""
    return as_profile(profile).editor(None).capacity(text)


def mark_stream(
    profile: Profile | str, chunks: Iterable[str], *, payload: str | None = None
) -> Iterator[str]:
    """Like `mark`, for text that arrives in pieces. Where they are cut makes no difference."""
    (layer,) = layers_of(profile, payload)
    return layer.stream(chunks)


def mark(
    profile: Keys,
    text: str,
    *,
    payload: str | None = None,
    model: "str | LanguageModel | None" = None,
    rewrite: bool = False,
) -> str:
    """`text` with the key's mark. Raises `CapacityError` if it has too little room for one.

    A list of keys stacks their marks, each with the payload. A key for a model has that model, or
    `model`, reword the text. An `hllmw` key only seals it, unless you set `rewrite`.
    An earlier mark of the key for another payload is removed, or else marking fails.
    """
    layers = layers_of(profile, payload, model, rewrite)
    for layer in layers:
        text = layer.marked(text)
    check_all_remain(layers, text)
    return text


def finish(profile: Profile, generated: str) -> str:
    """A model's reply as it goes out: sealed, if the scheme has a seal and the text has room."""
    if profile.scheme.seals_replies:
        with suppress(CapacityError):
            return mark(profile, generated)
    return generated
