"""A local stand-in for llama-server, Ollama and a hosted API, under /llama, /ollama and /hosted.

Its answers have the shapes and quirks that tests/real_engines/gateway_servers.py meets in the real
servers. The name of the model chooses what it writes, or how it fails.
"""

import asyncio
import json
import threading
import zlib
from contextlib import asynccontextmanager, contextmanager
from dataclasses import replace
from functools import cache

import numpy as np
import toy
from aiohttp import web
from samples.wording import ESSAY

from countermark.text.tokenizer import Tokenizer

# The toy language, and two tokens that make "é" only together.
_DEFINITION = json.loads(toy.engine().to_str())
_VOCABULARY = _DEFINITION["model"]["vocab"]
LEAD, TRAIL = len(_VOCABULARY), len(_VOCABULARY) + 1
SPELLED = [b"", *(it.encode() for it in [*_VOCABULARY][1:]), b"\xc3", b"\xa9"]
_VOCABULARY |= {"<0xC3>": LEAD, "<0xA9>": TRAIL}
TOKENIZER = Tokenizer.from_json(json.dumps(_DEFINITION).encode())

CONTEXT = 400
API_KEY = "sk-stand-in"
CALL = {"id": "call_1", "type": "function"}
ARGUMENTS = '{"city": "Little Rock, which lies in the middle of Arkansas"}'
PROSE = " ".join(ESSAY.split()[:150])


def profile(variant="words", **options):
    key = toy.profile(variant, **options)
    return replace(key, name="chat", tokenizer=key.tokenizer and TOKENIZER)


@cache
def _logits(model, ending):
    if model == "flat":
        # A third of its mass lies past the 20 likeliest, and an eighth of it on half a character.
        logits = np.full(len(SPELLED), -np.inf)
        logits[3:43], logits[LEAD] = -0.04 * np.arange(40), 1.0
    else:
        logits = 3 * np.random.default_rng(zlib.crc32(ending)).standard_normal(len(SPELLED))
        logits[[0, 1, 2, LEAD, TRAIL]] = -np.inf
    return logits


def softmax(logits):
    weights = np.exp(logits - logits.max())
    return weights / weights.sum()


def distributions(model, text, temperature):
    """The model's own probabilities after `text`, and those after temperature and top-k 40."""
    logits = _logits(model, b"" if model == "flat" else text[-15:]).copy()
    if text.endswith(b"\xc3"):
        logits[TRAIL] = 100
    if model == "brief" and text.count(b" ") >= 12:
        logits[toy.END] = 100
    kept = np.where(logits >= np.sort(logits)[-40], logits, -np.inf)
    return softmax(logits), softmax(kept / max(temperature, 1e-6))


def _written(model, text, count, settings):
    """Each token with both its distributions."""
    rng = np.random.default_rng(settings.get("seed"))
    for _ in range(count):
        own, sampled = distributions(model, text, settings.get("temperature", 0.8))
        yield (token := int(rng.choice(len(own), p=sampled))), own, sampled
        if token == toy.END:
            return
        text += SPELLED[token]


def _top(probabilities, count):
    return [int(it) for it in np.argsort(-probabilities)[:count] if probabilities[it] > 0]


def _shown(token):
    return SPELLED[token].decode(errors="replace")


def _rendered(body):
    return "".join(f" {it['content']}" for it in body["messages"]) + " no"


def _error(status, message, headers=None, **fields):
    return web.json_response(
        {"error": {"message": message, **fields}}, status=status, headers=headers
    )


class StandIn:
    """`requests` has each path and body. `most_at_once` counts llama-server's busy slots."""

    def __init__(self):
        self.requests, self.slots, self.most_at_once = [], [], 0
        self.keeps_idle_slots = True
        self.app = web.Application(middlewares=[self._faults])
        self.app.router.add_route("*", "/{kind}/{path:.*}", self._answer)

    @web.middleware
    async def _faults(self, request, handler):
        body = await request.json() if request.can_read_body else {}
        self.requests.append((request.path, body))
        model, prompt = body.get("model"), body.get("prompt")
        is_late = len(prompt or "") > (12 if isinstance(prompt, list) else 60)
        if model == "missing":
            return _error(404, "no such model", type="not_found_error")
        if model == "busy":
            return _error(429, f"slow down, {API_KEY}", {"Retry-After": "7"}, code="rate_limit")
        if model == "locked":
            return _error(401, f"wrong key {API_KEY[:6]}")
        if model == "dies" and is_late:
            request.transport.abort()
        if model == "stalls" and is_late:
            await asyncio.sleep(30)
        if model == "babbles":
            return web.Response(text="<html>")
        return await handler(request)

    async def _answer(self, request):
        body = await request.json() if request.body_exists else {}
        match request.match_info["kind"], request.match_info["path"]:
            case "llama", "props":
                defaults = {"params": {"temperature": 0.8, "top_k": 40}}
                answer = {"default_generation_settings": defaults, "total_slots": 2}
            case "llama", "apply-template":
                answer = {"prompt": _rendered(body)}
            case "llama", "tokenize":
                answer = {"tokens": TOKENIZER.encode(body["content"]).tolist()}
            case "llama", "completion" if "model" not in body:
                answer = {"timings/cache_n": 3 * self.keeps_idle_slots}
            case "llama", "completion":
                return await self._in_slot(body)
            case "ollama", "api/version":
                answer = {"version": "0.24.0"}
            case "ollama", "api/show":
                tokens = [*_VOCABULARY][:: -1 if body["model"] == "foreign" else 1]
                answer = {"modified_at": body["model"], "parameters": 'stop      "<end>"'}
                answer["model_info"] = {"tokenizer.ggml.tokens": body.get("verbose") and tokens}
            case "ollama", _ if body.get("_debug_render_only"):
                answer = {
                    "_debug_info": {"rendered_template": body.get("prompt") or _rendered(body)}
                }
            case "ollama", "api/generate":
                return self._generate(body)
            case _, "v1/models":
                answer = {"object": "list", "data": [{"id": "toy", "object": "model"}]}
            case _, "v1/chat/completions" | "v1/completions":
                return await self._own_reply(request, body)
            case _:
                return _error(404, "no such path")
        return web.json_response(answer)

    async def _in_slot(self, body):
        assert body["id_slot"] not in self.slots
        self.slots.append(body["id_slot"])
        self.most_at_once = max(self.most_at_once, len(self.slots))
        try:
            await asyncio.sleep(0.002 * (body["model"] == "slow"))
            return self._completion(body)
        finally:
            self.slots.remove(body["id_slot"])

    def _completion(self, body):
        prompt = body["prompt"]
        ids = TOKENIZER.encode(prompt).tolist() if isinstance(prompt, str) else prompt
        if len(ids) >= CONTEXT:
            return _error(400, "too long", type="exceed_context_size_error")
        if ids[-1] == LEAD:
            return _error(500, "Failed to parse input at pos 0")
        text, tokens, entries = b"".join(SPELLED[it] for it in ids), [], []
        for token, own, sampled in _written(body["model"], text, body["n_predict"], body):
            tokens.append(token)
            spelled = "é" if token == TRAIL else _shown(token)
            entry = {"id": token, "token": spelled, "bytes": [*spelled.encode()]}
            after = body["post_sampling_probs"]
            shift = body["model"] == "foreign"
            entry["top_probs" if after else "top_logprobs"] = [
                {"id": it + shift, "token": _shown(it)}
                | ({"prob": sampled[it]} if after else {"logprob": np.log(own[it])})
                for it in _top(sampled if after else own, body["n_probs"])
            ]
            entries += [entry] * (token != LEAD)
        answer = {"tokens": tokens, "tokens_evaluated": len(ids)}
        answer |= {"stop_type": "eos" if tokens[-1] == toy.END else "limit"}
        answer |= {"timings/prompt_ms": 0.2, "timings/predicted_ms": 0.2 * (len(tokens) - 1)}
        return web.json_response(
            answer | ({"completion_probabilities": entries} if entries else {})
        )

    def _generate(self, body):
        text, options = body["prompt"].encode(), body["options"]
        if (length := text.count(b" ")) >= CONTEXT:
            return web.json_response({"error": "the input exceeds the context length"}, status=400)
        steps = list(_written(body["model"], text, options["num_predict"], options))
        ended = steps[-1][0] == toy.END
        entries = [
            {
                "token": _shown(token),
                "top_logprobs": [
                    {"token": _shown(it), "logprob": np.log(own[it])} for it in _top(own, 20)
                ],
            }
            for token, own, _ in steps[: len(steps) - ended]
        ]
        return web.json_response(
            {
                "response": b"".join(SPELLED[it[0]] for it in steps).decode(errors="ignore"),
                "done_reason": "stop" if ended else "length",
                "prompt_eval_count": length,
                "prompt_eval_duration": 200_000 * len(steps),
                "logprobs": entries,
            }
        )

    async def _own_reply(self, request, body):
        model, chat = body["model"], "messages" in body
        text = ARGUMENTS if body.get("response_format") else PROSE
        text = body["messages"][-1]["content"] if model == "echo" else text
        parts = [{"content": text[at : at + 5]} for at in range(0, len(text), 5)]
        message, finish = {"role": "assistant", "content": text}, "stop"
        if model == "calls":
            function = {"name": "weather", "arguments": ARGUMENTS}
            message = {"role": "assistant", "content": None}
            message["tool_calls"], finish = [CALL | {"function": function}], "tool_calls"
            calls = [CALL | {"function": {"name": "weather", "arguments": ""}}]
            calls += [{"function": {"arguments": it}} for it in (ARGUMENTS[:9], ARGUMENTS[9:])]
            parts = [{"tool_calls": [{"index": 0, **it}]} for it in calls]
        usage = {"prompt_tokens": 3, "completion_tokens": 4, "total_tokens": 7}
        head = {"id": "own", "created": 1, "model": model, "object": "chat.completion"}

        def choices(name, part, finish_reason):
            said = {name: part} if chat else {"text": part.get("content", "")}
            return {"choices": [{"index": 0, "finish_reason": finish_reason, **said}]}

        if not body.get("stream"):
            return web.json_response(head | choices("message", message, finish) | {"usage": usage})
        head["object"] += ".chunk"
        events = [choices("delta", it, None) for it in ({"role": "assistant"}, *parts)]
        events += [choices("delta", {}, finish), {"choices": [], "usage": usage}]
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)
        for number, event in enumerate(events):
            if number == 60 and model in ("dies", "stalls", "trails off"):
                await asyncio.sleep(30 if model == "stalls" else 0.05)
                if model == "dies":
                    request.transport.abort()
                return response
            await response.write(f"data: {json.dumps(head | event)}\r\n\r\n".encode())
        await response.write(b": a comment\n\ndata: [DONE]\n\n")
        return response


@contextmanager
def in_thread(started):
    """Enter an asynchronous context in a loop of its own, and give what it yields."""
    loop = asyncio.new_event_loop()
    (thread := threading.Thread(target=loop.run_forever)).start()
    try:
        value = asyncio.run_coroutine_threadsafe(started.__aenter__(), loop).result()
        try:
            yield value
        finally:
            asyncio.run_coroutine_threadsafe(started.__aexit__(None, None, None), loop).result()
    finally:
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()


@asynccontextmanager
async def started():
    """A running `StandIn`, whose address is `url`."""
    server = StandIn()
    runner = web.AppRunner(server.app, shutdown_timeout=0.01, handler_cancellation=True)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    server.url = f"http://127.0.0.1:{runner.addresses[0][1]}"
    try:
        yield server
    finally:
        await runner.cleanup()
