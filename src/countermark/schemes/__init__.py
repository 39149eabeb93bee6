"""The registry of schemes."""

from collections.abc import Mapping
from typing import Any

from pydantic import ValidationError

from countermark.errors import CountermarkError
from countermark.schemes.base import Scheme
from countermark.schemes.format.homoglyph import Homoglyph
from countermark.schemes.tokens.gumbel import Gumbel
from countermark.schemes.tokens.hllmw import Hllmw
from countermark.schemes.tokens.kgw import Kgw
from countermark.schemes.tokens.mpac import Mpac
from countermark.schemes.tokens.nested import Nested

_REGISTERED: tuple[type[Scheme], ...] = (
    Gumbel,
    Nested,
    Hllmw,
    Kgw,
    Mpac,
    Homoglyph,
)
SCHEMES = {scheme.name: scheme for scheme in _REGISTERED}
DEFAULT_SCHEME = Gumbel.name


def make_scheme(name: str, settings: Mapping[str, Any]) -> Scheme:
    """Settings may be strings, as the command line gives them."""
    if name not in SCHEMES:
        raise CountermarkError(f"unknown scheme {name!r}: choose from {', '.join(SCHEMES)}")
    fields = SCHEMES[name].model_fields
    for setting in settings.keys() - fields.keys():
        raise CountermarkError(f"{name} has no setting {setting!r}: it has {', '.join(fields)}")
    try:
        return SCHEMES[name](**settings)
    except ValidationError as error:
        # Pydantic's own message repeats the value, which could be a misplaced secret.
        first = error.errors()[0]
        setting = "".join(f" {part}" for part in first["loc"][:1])
        reason = first["msg"].removeprefix("Value error, ")
        raise CountermarkError(f"bad {name} setting{setting}: {reason}") from None
