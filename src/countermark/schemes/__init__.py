"""The registry of schemes. Each family lists its own, and installed packages may add more."""

from collections.abc import Mapping
from typing import Any

from pydantic import ValidationError

from countermark.errors import CountermarkError
from countermark.schemes import foreign, format, sentences, tokens, wording, words
from countermark.schemes.base import Scheme

SCHEMES: dict[str, type[Scheme]] = {
    scheme.name: scheme
    for family in (words, tokens, sentences, format, wording, foreign)
    for scheme in family.REGISTERED
}
DEFAULT_SCHEME = "words"
ENTRY_POINTS = "countermark.schemes"


def scheme_class(name: str) -> type[Scheme]:
    """`name` may come from a stored profile, so it only ever picks among what is installed."""
    if name in SCHEMES:
        return SCHEMES[name]
    from importlib.metadata import entry_points

    offered = entry_points(group=ENTRY_POINTS)
    match [entry.load() for entry in offered if entry.name == name]:
        case []:
            raise CountermarkError(
                f"unknown scheme {name!r}: install the package or the newer Countermark that has "
                f"it, or choose from {', '.join([*SCHEMES, *sorted(offered.names)])}"
            )
        # A subclass that kept its parent's name would be stored, and read back, as the parent.
        case [type() as found] if issubclass(found, Scheme) and vars(found).get("name") == name:
            return found
    raise CountermarkError(
        f"exactly one installed package must offer scheme {name!r}, as a class with name = {name!r}"
    )


def make_scheme(name: str, settings: Mapping[str, Any]) -> Scheme:
    """Settings may be strings, as the command line gives them."""
    chosen = scheme_class(name)
    fields = chosen.model_fields
    for setting in settings.keys() - fields.keys():
        raise CountermarkError(f"{name} has no setting {setting!r}: it has {', '.join(fields)}")
    try:
        return chosen(**settings)
    except ValidationError as error:
        # Pydantic's own message repeats the value, which could be a misplaced secret.
        first = error.errors()[0]
        setting = "".join(f" {part}" for part in first["loc"][:1])
        reason = first["msg"].removeprefix("Value error, ")
        raise CountermarkError(f"bad {name} setting{setting}: {reason}") from None
