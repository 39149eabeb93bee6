"""Drafts from Ollama: unmarked continuations, kept up to where the key chooses another token.

At each step Ollama lists the 20 likeliest tokens, with log-probabilities from before its sampler.
So the sampler's temperature and truncation are applied to them here.
"""

import json
import re
from contextlib import suppress

import numpy as np

from countermark.engines.sampling import is_greedy
from countermark.errors import KeyringError
from countermark.gateway.drafts import ContextFullError, Continuation, Draft, Drafter, Step
from countermark.gateway.protocol import CHAT, ApiError, Json, Request, UnmarkableError
from countermark.gateway.upstream import Upstream
from countermark.kernels.arrays import Floats
from countermark.keys.profile import Profile

LISTED = 20

# Ollama's top-k and min-p, unless the model's Modelfile has others.
_DEFAULTS = {"top_k": 40, "min_p": 0.0}
# Their effect cannot be worked out from the list. Stop strings may span two requests.
_TURNED_OFF = {
    "repeat_penalty": 1,
    "presence_penalty": 0,
    "frequency_penalty": 0,
    "typical_p": 1,
    "stop": [],
}
_PARAMETER = re.compile(r"^(top_k|min_p|stop) +(.+)$", re.MULTILINE)
_TO_FIRST_WIDE_CHARACTER = re.compile(r"[\x00-\x7f]*[^\x00-\x7f]")


def sampled_weights(logprobs: Floats, settings: Json) -> Floats:
    """Weights under Ollama's sampler, for the listed tokens that it surely keeps. Others get 0.

    `logprobs` are in falling order. One of its runners truncates before the temperature and the
    other after it, and top-p depends on tokens past the list. A token counts if no case drops it.
    """
    top_k = settings["top_k"] if settings["top_k"] > 0 else len(logprobs)
    kept = np.arange(len(logprobs)) < top_k
    plain, tempered = (np.exp((logprobs - logprobs[0]) / it) for it in (1, settings["temperature"]))
    for weights in (plain, tempered):
        before = weights.cumsum() - weights
        kept &= (before < settings["top_p"] * weights[:top_k].sum()) & (
            weights >= settings["min_p"]
        )
    return np.where(kept, tempered, 0)


class Ollama(Drafter):
    """Its prompts are text and its tokens have no ids, so the key's tokenizer supplies those."""

    name = "Ollama"
    reasoning_field = "reasoning"

    def __init__(self, upstream: Upstream, profile: Profile, slots: int | None) -> None:
        # `slots` replies are written at once. Ollama does not report its own limit,
        # OLLAMA_NUM_PARALLEL, which is 1 by default.
        super().__init__(upstream, profile, slots or 1)
        # Whether each model, by the time of its last change, has the key's tokenizer.
        self._fits: dict[str, bool] = {}

    async def begin(self, request: Request) -> Continuation:
        request.check_lacks("presence_penalty", "frequency_penalty")
        options, render = request.options, {"_debug_render_only": True, "stream": False}
        if request.path == CHAT:
            rendered = await self.upstream.ask(f"/v1{CHAT}", request.body | render)
        else:
            prompt = {"model": options.model, "prompt": request.body["prompt"]}
            rendered = await self.upstream.ask("/api/generate", prompt | render)
        if "_debug_info" not in rendered:
            raise UnmarkableError("model", "Ollama does not show its prompt")
        settings, stops = await self._parameters(options.model)
        # Its OpenAI paths take 1 for these two, whatever the Modelfile says.
        settings["temperature"] = 1.0 if options.temperature is None else options.temperature
        settings["top_p"] = 1.0 if options.top_p is None else options.top_p
        greedy = is_greedy(*map(settings.get, ("temperature", "top_k", "top_p", "min_p")))
        text = rendered["_debug_info"]["rendered_template"]
        return Continuation(options.model, text, settings, greedy, stops)

    async def _parameters(self, model: str) -> tuple[Json, list[str]]:
        """A model's sampler settings and stop strings. Refuses one with another tokenizer."""
        shown = await self.upstream.ask("/api/show", {"model": model})
        if (version := f"{shown.get('modified_at')} {shown.get('details')}") not in self._fits:
            whole = await self.upstream.ask("/api/show", {"model": model, "verbose": True})
            tokens = whole.get("model_info", {}).get("tokenizer.ggml.tokens") or []
            self._fits[version] = False
            with suppress(KeyringError):
                self.profile.check_gguf_tokens(tokens, model)
                self._fits[version] = True
        if not self._fits[version]:
            raise UnmarkableError("model", "it has another tokenizer")
        settings, stops = dict(_DEFAULTS), []
        for name, value in _PARAMETER.findall(shown.get("parameters", "")):
            if name == "stop":
                stops.append(json.loads(value))
            else:
                settings[name] = json.loads(value)
        return settings, stops

    async def draft(self, reply: Continuation, length: int, seed: int) -> Draft:
        asked = {
            "model": reply.model,
            "prompt": reply.prompt + reply.text,
            "options": reply.settings | _TURNED_OFF | {"num_predict": length, "seed": seed},
            "top_logprobs": LISTED,
            **{"raw": True, "logprobs": True, "stream": False, "truncate": False, "shift": False},
        }
        try:
            answer = await self.upstream.ask("/api/generate", asked)
        except ApiError as error:
            if reply.tokens and "exceeds the context length" in error.error["message"]:
                raise ContextFullError from None
            raise
        ended, rest, steps = answer["done_reason"] == "stop", answer["response"], []
        entries = answer.get("logprobs") or []
        if rest and not entries:
            raise UnmarkableError("model", "Ollama lists no probabilities for it")
        # Whether the draft stops in the middle of a character of several bytes.
        unfinished = not ended and not entries
        for entry in entries:
            text = entry["token"]
            if "\ufffd" in text or not rest.startswith(text):
                # Part of a character has lost its bytes. Only the reply's text has the whole.
                if character := _TO_FIRST_WIDE_CHARACTER.match(rest):
                    steps.append(Step(self._ids(character[0]), character[0], {}))
                ended, unfinished = ended and not character, not ended and not character
                break
            steps.append(Step(self._ids(text), text, self._candidates(entry, reply)))
            rest = rest[len(text) :]
        seconds = (answer.get("prompt_eval_duration", 0) + answer.get("eval_duration", 0)) / 1e9
        return Draft(steps, ended, unfinished, answer.get("prompt_eval_count", 0), seconds)

    def _ids(self, text: str) -> list[int]:
        token = self.vocabulary.ids.get(text)
        return self.tokenizer.encode(text).tolist() if token is None else [token]

    def _candidates(self, entry: Json, reply: Continuation) -> dict[int, float]:
        if not (listed := entry.get("top_logprobs")):
            return {}
        logprobs = np.array([it["logprob"] for it in listed])
        weights = np.exp(logprobs) if reply.greedy else sampled_weights(logprobs, reply.settings)
        candidates: dict[int, float] = {}
        for it, weight in zip(listed, weights.tolist(), strict=True):
            if weight and (token := self.vocabulary.ids.get(it["token"])) is not None:
                candidates[token] = candidates.get(token, 0) + weight
        return candidates
