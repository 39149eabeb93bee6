"""Drafts from llama.cpp's `llama-server`, which lists tokens after its whole sampler chain."""

import logging
import math

from countermark.engines.sampling import is_greedy
from countermark.gateway.drafts import ContextFullError, Continuation, Draft, Drafter, Step, as_text
from countermark.gateway.protocol import CHAT, ApiError, Json, Request, UnmarkableError
from countermark.gateway.upstream import Upstream
from countermark.keys.profile import Profile

# More than its default top-k of 40 leaves.
LISTED = 64

_SAMPLER_FIELDS = (
    *("temperature", "top_k", "top_p", "min_p", "typical_p", "top_n_sigma", "min_keep", "samplers"),
    *("dynatemp_range", "dynatemp_exponent", "xtc_probability", "xtc_threshold"),
    *("repeat_penalty", "repeat_last_n", "presence_penalty", "frequency_penalty"),
    *("dry_multiplier", "dry_base", "dry_allowed_length", "dry_penalty_last_n"),
    *("dry_sequence_breakers", "logit_bias", "ignore_eos", "lora"),
)
_ASKED = {
    "n_probs": LISTED,
    "return_tokens": True,
    "cache_prompt": True,
    "response_fields": [
        *("completion_probabilities", "tokens", "stop_type", "tokens_evaluated"),
        *("timings/prompt_ms", "timings/predicted_ms"),
    ],
}


log = logging.getLogger(__name__)


async def usable_slots(upstream: Upstream, properties: Json, wanted: int | None) -> int:
    """How many replies can take turns, each keeping its place in the server's prompt cache.

    Some settings empty every idle slot at each request. Only a trial shows that.
    """
    if not (own := properties.get("total_slots")):
        return wanted or 1
    if (slots := min(own, wanted or own)) == 1:
        return 1
    for slot in (0, 1, 0):
        trial = {"prompt": "One, two, three", "n_predict": 1, "temperature": 0, "id_slot": slot}
        answer = await upstream.ask("/completion", trial | {"response_fields": ["timings/cache_n"]})
    if answer.get("timings/cache_n"):
        return slots
    log.warning(
        "llama-server empties its idle slots, so replies will be written one at a time: "
        "start it with --no-cache-idle-slots to use all %d",
        own,
    )
    return 1


class LlamaServer(Drafter):
    """`properties` is the server's answer at /props."""

    name = "llama-server"
    reasoning_field = "reasoning_content"

    def __init__(self, upstream: Upstream, profile: Profile, slots: int, properties: Json) -> None:
        super().__init__(upstream, profile, slots)
        self._defaults = properties["default_generation_settings"].get("params") or {}

    async def begin(self, request: Request) -> Continuation:
        body = request.body
        # Mirostat keeps a state from step to step, which each new request would lose.
        if body.get("mirostat", self._defaults.get("mirostat")):
            raise UnmarkableError("option", "mirostat")
        settings = {name: body[name] for name in _SAMPLER_FIELDS if body.get(name) is not None}
        used = self._defaults | settings
        # A top-k of 0 keeps every token, as `is_greedy` has it.
        greedy = is_greedy(*map(used.get, ("temperature", "top_k", "top_p", "min_p")))
        rendered = (
            await self.upstream.ask("/apply-template", body) if request.path == CHAT else body
        )
        return Continuation(request.options.model, rendered["prompt"], settings, greedy, [])

    async def draft(self, reply: Continuation, length: int, seed: int) -> Draft:
        if reply.tokens and reply.prompt_ids is None:
            # Not sooner, so that the first token does not wait for it.
            text = {"model": reply.model, "content": reply.prompt, "add_special": True}
            reply.prompt_ids = (await self.upstream.ask("/tokenize", text))["tokens"]
        asked = {
            "model": reply.model,
            "prompt": reply.prompt_ids + reply.tokens if reply.prompt_ids else reply.prompt,
            "n_predict": length,
            "seed": seed,
            "id_slot": reply.slot,
            # After greedy sampling only one token would be left to list.
            "post_sampling_probs": not reply.greedy,
        }
        try:
            answer = await self.upstream.ask("/completion", reply.settings | _ASKED | asked)
        except ApiError as error:
            if reply.tokens and error.error["type"] == "exceed_context_size_error":
                raise ContextFullError from None
            raise
        ended, tokens = answer["stop_type"] == "eos", answer["tokens"]
        steps, unfinished = self._steps(
            tokens[:-1] if ended else tokens, answer.get("completion_probabilities", [])
        )
        seconds = (answer["timings/prompt_ms"] + answer["timings/predicted_ms"]) / 1000
        return Draft(steps, ended, unfinished and not ended, answer["tokens_evaluated"], seconds)

    def _steps(self, tokens: list[int], entries: list[Json]) -> tuple[list[Step], bool]:
        """The steps, and whether a character is unfinished after them.

        The server has no entry for a token that leaves a character unfinished.
        """
        steps, start = [], 0
        for entry in entries:
            if entry["id"] not in tokens[start:]:
                break
            end = tokens.index(entry["id"], start) + 1
            text = as_text(bytes(entry["bytes"])) or entry["token"]
            candidates = self._candidates(entry) if end == start + 1 else {}
            steps.append(Step(tokens[start:end], text, candidates))
            start = end
        return steps, start < len(tokens)

    def _candidates(self, entry: Json) -> dict[int, float]:
        known, weights = self.vocabulary.text, {}
        for listed in entry.get("top_probs") or entry.get("top_logprobs") or ():
            token, text = listed["id"], listed["token"]
            if token not in known or not text:
                continue
            if text != known[token]:
                raise UnmarkableError("model", "it has another tokenizer")
            if weight := listed["prob"] if "prob" in listed else math.exp(listed["logprob"]):
                weights[token] = weight
        return weights
