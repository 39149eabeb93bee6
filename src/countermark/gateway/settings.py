"""The gateway's settings."""

from dataclasses import dataclass, field
from typing import Literal

# Which replies that cannot be marked are refused. The others are passed on, labelled and counted.
Refuse = Literal["nothing", "prose", "all"]


@dataclass(frozen=True)
class Settings:
    """The options of `countermark gateway`.

    `timeout` is how many seconds the upstream may stay silent. `parallel` is how many replies it
    writes at once, if it does not say. `recipients` has each reply name its caller.
    """

    key: str
    upstream: str = field(repr=False)
    api_key: str | None = field(default=None, repr=False)
    within: int | None = None
    refuse: Refuse = "nothing"
    recipients: bool = False
    parallel: int | None = None
    timeout: float = 300.0
    max_bytes: int = 10_000_000
