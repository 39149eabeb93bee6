"""`probe`: check that the replies of a running server carry a key's mark."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from countermark.detection.detector import Detector
from countermark.engines.sampling import Sampling
from countermark.errors import CountermarkError, needs_extra
from countermark.keys.profile import Profile
from countermark.schemes.payload import Payload

# A shorter reply often lacks the evidence even when it is marked, so its miss tells nothing.
CONCLUSIVE_TOKENS = 100


@dataclass(frozen=True)
class ProbeResult:
    """What a probe found. The verdict and `log10_p` are for all the replies as one text.

    So a phrase that they share counts once. `found` replies pass on their own. `missed` ones are
    long enough to, and do not, which makes the verdict `partly_marked`. `payloads` counts the
    replies that name each payload, and `other_keys` those that another key marked. `unanswered`
    counts those with no text, by their cause.
    """

    verdict: Literal["marked", "partly_marked", "not_found", "too_short"]
    key: str
    log10_p: float
    tokens_scored: int
    replies: int
    found: int
    missed: int
    payloads: dict[str, int]
    other_keys: dict[str, int]
    unanswered: dict[str, int]


def _counts(values: Iterable[str | None]) -> dict[str, int]:
    return dict(Counter(filter(None, values)))


def probe(
    profile: Profile,
    url: str,
    prompts: Sequence[str],
    *,
    model: str | None = None,
    max_tokens: int = Sampling.max_tokens,
    temperature: float = Sampling.temperature,
    chat: bool = True,
    name_key: bool = False,
    payload: str | None = None,
    within: int | None = None,
    extra: Mapping[str, object] | None = None,
    other_keys: Iterable[Profile] = (),
) -> ProbeResult:
    """Ask the OpenAI-compatible server at `url` as any caller would, and test what it writes.

    `name_key`, `payload` and `within` add the settings of the vLLM plug-in to each request, and
    `extra` any other fields.
    """
    with needs_extra("probe"):
        from countermark.models.endpoint import Endpoint
    Sampling(max_tokens, temperature=temperature)
    if not (model := model or profile.model):
        raise CountermarkError(f"key {profile.name!r} names no model: give the server's")
    if payload is not None:
        profile = profile.with_payload_bits(Payload.parse(payload).bits)
    asked = {"key": profile.name if name_key else None, "payload": payload, "within": within}
    settings = {f"countermark_{name}": value for name, value in asked.items() if value is not None}
    fields = dict(extra or {})
    if settings:
        if "vllm_xargs" in fields:
            raise CountermarkError("give the plug-in's settings as options or in extra, not both")
        fields["vllm_xargs"] = settings
    endpoint = Endpoint(url, model, chat=chat, extra=fields)
    replies = endpoint.ask(prompts, max_tokens=max_tokens, temperature=temperature)

    together, *each = Detector(profile).detect_many(["\n\n".join(replies), *replies])
    missed = sum(not one.marked and one.tokens_scored >= CONCLUSIVE_TOKENS for one in each)
    others = [other for other in other_keys if other.name != profile.name]
    elsewhere = Detector(others).detect_many(replies) if others else []
    return ProbeResult(
        "partly_marked" if together.marked and missed else together.verdict,
        profile.name,
        together.log10_p,
        together.tokens_scored,
        len(replies),
        sum(one.marked for one in each),
        missed,
        _counts(one.payload for one in each),
        _counts(one.key for one in elsewhere),
        dict(endpoint.unanswered),
    )
