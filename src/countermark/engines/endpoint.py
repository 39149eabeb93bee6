"""A model behind an OpenAI-compatible endpoint."""

import os
import re
import time
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

import httpx

from countermark.errors import CountermarkError

# Not OPENAI_API_KEY, which would then go to any server that a command names.
KEY_VARIABLE = "COUNTERMARK_API_KEY"
TRIES = 4
PARALLEL_REQUESTS = 4
# In seconds, however long a server asks for.
LONGEST_WAIT = 60
# OpenAI's limit on `n`. A server that refuses so many is asked for fewer.
MOST_CHOICES = 128
LONGEST_REASON = 200
# A word of a server's that shares so many characters in a row with a secret is not shown.
TELLING = 6


class _BadRequestError(CountermarkError):
    pass


def _reason(response: httpx.Response, secrets: Iterable[str]) -> str:
    """The server's own words, as one printable line."""
    found: Any = None
    with suppress(ValueError, RecursionError):
        found = response.json()
    # OpenAI nests a message in an error, vLLM and Ollama give one of them, and FastAPI a detail.
    for name in ("error", "detail", "message"):
        found = found.get(name, found) if isinstance(found, dict) else found
    line = re.sub(r"[^!-~]+", " ", str(found or "")[: 10 * LONGEST_REASON])
    parts = {
        secret[first : first + TELLING]
        for secret in re.findall(r"[!-~]+", " ".join(secrets))
        for first in range(max(len(secret) - TELLING, 0) + 1)
    }
    words = ("[hidden]" if any(part in word for part in parts) else word for word in line.split())
    return " ".join(words)[:LONGEST_REASON]


class Endpoint:
    """`url` is the base, such as http://127.0.0.1:8000/v1. Errors never repeat it or the key.

    Without `chat`, the model continues each prompt. `extra` fields go into every request.
    """

    def __init__(
        self, url: str, model: str, *, chat: bool = True, extra: Mapping[str, object] | None = None
    ) -> None:
        self._url = url.rstrip("/") + ("/chat/completions" if chat else "/completions")
        self._fields, self.chat = {"model": model, **(extra or {})}, chat
        self._most_choices = MOST_CHOICES

    def ask(self, prompts: Sequence[str], *, max_tokens: int, temperature: float) -> list[str]:
        """One request for each prompt."""
        return [it for [it] in self._all([(it, 1) for it in prompts], max_tokens, temperature)]

    def sample(
        self, counts: Mapping[str, int], *, max_tokens: int, temperature: float
    ) -> dict[str, list[str]]:
        """So many replies to each prompt, in one request if the server takes `n`."""
        return dict(zip(counts, self._all(counts.items(), max_tokens, temperature), strict=True))

    def _all(
        self, counts: Iterable[tuple[str, int]], max_tokens: int, temperature: float
    ) -> list[list[str]]:
        key = os.environ.get(KEY_VARIABLE, "").strip()
        headers = {b"Authorization": f"Bearer {key}".encode()} if key else {}
        request = {"max_tokens": max_tokens, "temperature": temperature} | self._fields
        with (
            httpx.Client(headers=headers, timeout=120) as client,
            ThreadPoolExecutor(PARALLEL_REQUESTS) as pool,
        ):
            return list(pool.map(lambda it: self._replies(client, request, *it), counts))

    def _replies(
        self, client: httpx.Client, request: dict[str, object], prompt: str, count: int
    ) -> list[str]:
        messages = [{"role": "user", "content": prompt}]
        body = request | ({"messages": messages} if self.chat else {"prompt": prompt})
        replies: list[str] = []
        while choices := min(count - len(replies), self._most_choices):
            try:
                response = self._post(client, body | ({"n": choices} if choices > 1 else {}))
            except _BadRequestError:
                if choices == 1:
                    raise
                self._most_choices = min(self._most_choices, choices // 2)
            else:
                replies += self._texts(response)[:choices]
        return replies

    def _post(self, client: httpx.Client, body: object) -> httpx.Response:
        asked_wait, fault = 0.0, CountermarkError
        for attempt in range(TRIES):
            time.sleep(max((2**attempt - 1) / 4, asked_wait))
            try:
                response = client.post(self._url, json=body)
            except (httpx.HTTPError, httpx.InvalidURL) as error:
                problem = f"could not be reached ({type(error).__name__})"
                continue
            if response.is_success:
                return response
            url = response.request.url
            token = response.request.headers.get("Authorization", "").partition(" ")[2]
            reason = _reason(response, (token, url.username, url.password, *url.params.values()))
            problem = f"answered {response.status_code}" + (f" ({reason})" if reason else "")
            if response.status_code != 429 and not response.is_server_error:
                fault = _BadRequestError if response.status_code in (400, 422) else fault
                break
            seconds = response.headers.get("Retry-After", "")
            asked_wait = min(float(seconds), LONGEST_WAIT) if seconds.isdecimal() else 0.0
        raise fault(f"the endpoint {problem}: check its URL, model and {KEY_VARIABLE}")

    def _texts(self, response: httpx.Response) -> list[str]:
        with suppress(ValueError, LookupError, TypeError):
            choices = response.json()["choices"]
            if texts := [it["message"]["content"] if self.chat else it["text"] for it in choices]:
                return [str(text or "") for text in texts]
        raise CountermarkError(f"the endpoint sent no {'chat ' * self.chat}completion")
