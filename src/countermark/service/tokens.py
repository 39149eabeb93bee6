"""Bearer tokens. Each has a file that holds its role, its rate and its hash."""

import hashlib
import hmac
import json
import secrets
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, Field

from countermark.errors import CountermarkError
from countermark.files.atomic import write_atomically
from countermark.keys.profile import NAME

Role = Literal["ordinary", "trusted", "monitor", "chat"]

# Texts a minute. Every verdict tells a forger a little, so outsiders get few.
DEFAULT_RATES: dict[Role, int] = {"ordinary": 60, "trusted": 600_000, "monitor": 600, "chat": 600}


class Caller(BaseModel, frozen=True, defer_build=True):
    """The owner of one token, as stored. `rate` is in texts a minute."""

    format: Literal[1]
    name: str
    role: Role
    rate: int = Field(ge=1, le=10**9)
    sha256: str = Field(pattern="^[0-9a-f]{64}$", repr=False)


def nameless(name: str, role: Role, rate: int | None = None) -> Caller:
    """A caller who has no token. `name` is only a label, which no token could have."""
    return Caller(format=1, name=name, role=role, rate=rate or DEFAULT_RATES[role], sha256="0" * 64)


def _digest(token: str) -> str:
    # A token holds 256 random bits, so it needs no salt and no slow hash.
    return hashlib.sha256(token.encode()).hexdigest()


class Tokens:
    """The store of bearer tokens: a folder with a file for each.

    A token starts with its file's name. Nothing is cached, so revoking one acts at once.
    """

    def __init__(self, state: Path) -> None:
        self.folder = state / "tokens"
        self._lent: Caller | None = None

    def callers(self) -> list[Caller]:
        return [self._load(path) for path in sorted(self.folder.glob("[!.]*.json"))]

    def add(self, name: str, role: Role = "ordinary", rate: int | None = None) -> str:
        """Make and return a new token. Only its hash is stored."""
        path, token = self._path(name), f"{name}.{secrets.token_urlsafe(32)}"
        rate = DEFAULT_RATES[role] if rate is None else rate
        caller = Caller(format=1, name=name, role=role, rate=rate, sha256=_digest(token))
        self.folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.folder.mkdir(mode=0o700, exist_ok=True)
        try:
            write_atomically(path, [caller.model_dump_json(indent=2).encode(), b"\n"])
        except FileExistsError:
            raise CountermarkError(f"a token named {name!r} exists already: revoke it") from None
        return token

    def lend(self) -> str:
        """A trusted token that has no name and no file, and so ends with this process."""
        token = secrets.token_urlsafe(32)
        rate = DEFAULT_RATES["trusted"]
        self._lent = Caller(
            format=1, name="(link)", role="trusted", rate=rate, sha256=_digest(token)
        )
        return token

    def revoke(self, name: str) -> None:
        try:
            self._path(name).unlink()
        except FileNotFoundError:
            raise CountermarkError(f"no token named {name!r} in {self.folder}") from None

    def find(self, token: str) -> Caller | None:
        """The token's owner, or None if it is unknown or revoked."""
        name = token.rpartition(".")[0]
        try:
            caller = self._load(self._path(name)) if name else self._lent
        except (OSError, CountermarkError):
            return None
        return caller if caller and hmac.compare_digest(caller.sha256, _digest(token)) else None

    def _path(self, name: str) -> Path:
        if not NAME.fullmatch(name):
            raise CountermarkError(
                "a token's name is 1 to 64 letters, digits, dots, dashes and underscores"
            )
        return self.folder / f"{name}.json"

    def _load(self, path: Path) -> Caller:
        try:
            return Caller.model_validate(json.loads(path.read_bytes()))
        except ValueError:
            raise CountermarkError(
                f"{path} is damaged or from a newer Countermark: delete it, or upgrade"
            ) from None
