"""A model behind an OpenAI-compatible chat endpoint."""

import os
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import httpx

from countermark.errors import CountermarkError

# Not OPENAI_API_KEY, which would then go to any server that a command names.
KEY_VARIABLE = "COUNTERMARK_API_KEY"
TRIES = 4
PARALLEL_REQUESTS = 4


class Endpoint:
    """`url` is the base, such as http://127.0.0.1:8000/v1. Errors never repeat it or the key."""

    def __init__(self, url: str, model: str) -> None:
        self._url, self._model = url.rstrip("/") + "/chat/completions", model

    def ask(self, prompts: Sequence[str], *, max_tokens: int, temperature: float) -> list[str]:
        key = os.environ.get(KEY_VARIABLE, "").strip()
        headers = {b"Authorization": f"Bearer {key}".encode()} if key else {}
        request = {"model": self._model, "max_tokens": max_tokens, "temperature": temperature}
        with (
            httpx.Client(headers=headers, timeout=120) as client,
            ThreadPoolExecutor(PARALLEL_REQUESTS) as pool,
        ):
            bodies = (request | {"messages": [{"role": "user", "content": p}]} for p in prompts)
            return list(pool.map(lambda body: self._post(client, body), bodies))

    def _post(self, client: httpx.Client, body: object) -> str:
        for attempt in range(TRIES):
            time.sleep((2**attempt - 1) / 4)
            try:
                response = client.post(self._url, json=body)
            except (httpx.HTTPError, httpx.InvalidURL) as error:
                problem = f"could not be reached ({type(error).__name__})"
                continue
            if response.is_success:
                try:
                    return str(response.json()["choices"][0]["message"]["content"] or "")
                except (ValueError, LookupError, TypeError):
                    raise CountermarkError("the endpoint sent no chat completion") from None
            problem = f"answered {response.status_code}"
            if response.status_code != 429 and not response.is_server_error:
                break
        raise CountermarkError(f"the endpoint {problem}: check its URL, model and {KEY_VARIABLE}")
