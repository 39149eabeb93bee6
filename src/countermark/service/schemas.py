"""The bodies of requests and replies, as the OpenAPI spec shows them."""

from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import BaseModel, Field

from countermark.detection.result import Detection, Verdict
from countermark.keys.profile import NAME
from countermark.service.receipts import Receipt
from countermark.service.settings import MAX_TEXTS
from countermark.service.tokens import Role

WantsReceipt = Annotated[bool, Field(description="Add a signed receipt to each verdict.")]


class Body(BaseModel, extra="forbid", strict=True):
    pass


class OneText(Body):
    text: str
    receipt: WantsReceipt = False
    shades: bool = Field(False, description="Tell trusted callers each marked token's layer.")


class ManyTexts(Body):
    texts: list[str] = Field(min_length=1, max_length=MAX_TEXTS)
    receipt: WantsReceipt = False


class ToMark(Body):
    key: str = Field(pattern=f"^{NAME.pattern}$")
    # With a constraint, pydantic also refuses half a surrogate pair.
    text: str = Field(min_length=1)
    payload: str | None = Field(None, max_length=64, description="In hex.")


class VerdictOnly(Body):
    """For ordinary callers. `not_found` does not say that a person wrote the text."""

    verdict: Verdict
    layout_only: bool = Field(False, description="The file is a scan, whose words were not read.")
    receipt: Receipt | None = None


@dataclass(frozen=True)
class Details(Detection):
    """For trusted callers: what `countermark detect --json` prints. Offsets count code points."""

    characters: int = 0
    layout_only: bool = False
    text: str | None = None
    receipt: Receipt | None = None


Answer = VerdictOnly | Details


class Answers(Body):
    results: list[Answer]


class Marked(Body):
    text: str


class Access(Body):
    name: str
    role: Role
    texts_a_minute: int
    max_texts: int
    max_bytes: int
    max_characters: int


class Health(Body):
    status: Literal["ok", "stale_keys", "no_keys", "no_workers"]


class Refusal(Body):
    detail: str
