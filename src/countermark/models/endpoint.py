"""A model behind an OpenAI-compatible endpoint. The `openai` client sends and retries requests."""

import os
import re
import threading
from base64 import b64encode
from collections import Counter
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any
from urllib.parse import SplitResult, parse_qsl, unquote, urlsplit

import openai

from countermark.errors import CountermarkError, ModelError
from countermark.models.conversation import (
    OUT_OF_TOKENS,
    Answer,
    CompletionClient,
    OnReplies,
    Prompt,
    answers_in,
)

# OPENAI_API_KEY is not read: it would be sent to whichever server a command names.
KEY_VARIABLE = "COUNTERMARK_API_KEY"
# With the client's backoff these last about 7 s and 60 s. The first number holds until the server
# has answered once, so that a wrong URL fails soon.
FIRST_RETRIES, RETRIES = 4, 12
PARALLEL_REQUESTS = 4
# OpenAI's limit on `n`. If a server refuses a number, half as many are asked for.
MOST_CHOICES = 128
# Added to each reply's limit once the model is seen to reason.
REASONING_TOKENS = 4096
# An error is raised after this many prompts in a row got no text.
MOST_UNANSWERED = 48
# Sent after a rejection, to learn whether the server rejects that prompt or every request.
CONTROL_PROMPT = "Hello"
LONGEST_REASON = 200
# A word in a server's error is hidden if it shares this many consecutive characters with a secret.
SECRET_FRAGMENT = 6

_REJECTIONS = (400, 403, 413, 422)
_UNSUPPORTED = re.compile(r"(?i)unsupported|not support|only|deprecated|max_completion_tokens")
_SENT_HEADERS = re.compile(
    r"host|accept(-encoding)?|content-(type|length)|user-agent|authorization"
)


class _RejectedError(ModelError):
    """The server will not take this request, though it might take another."""


class _ServerError(ModelError):
    """The server answered with a 5xx status, also after the retries."""


def _drop_ambient_headers(request: Any) -> None:
    """Remove the headers that the client adds from OPENAI_ORG_ID and other such variables."""
    for name in [it for it in request.headers if not _SENT_HEADERS.fullmatch(it)]:
        del request.headers[name]


def _expose_error(response: Any) -> None:
    """Give an error status to a 200 whose body is a gateway's error, so that it is retried."""
    response.read()
    with suppress(ValueError, RecursionError, AttributeError):
        body = response.json()
        if response.is_success and (error := body.get("error")) and not body.get("choices"):
            code = error.get("code") if isinstance(error, dict) else None
            response.status_code = code if code in range(400, 600) else 502


def _reason(body: Any, secrets: Iterable[str]) -> str:
    """The server's error message as one printable line, with any part of a secret hidden."""
    # OpenAI nests a message in an error, vLLM and Ollama give one of them, and FastAPI a detail.
    for name in ("error", "detail", "message"):
        body = body.get(name, body) if isinstance(body, dict) else body
    line = re.sub(r"[^!-~]+", " ", str(body or "")[: 10 * LONGEST_REASON])
    parts = {
        secret[first : first + SECRET_FRAGMENT]
        for secret in re.findall(r"[!-~]+", " ".join(secrets))
        for first in range(max(len(secret) - SECRET_FRAGMENT, 0) + 1)
    }
    words = ("[hidden]" if any(part in word for part in parts) else word for word in line.split())
    return " ".join(words)[:LONGEST_REASON]


def _checked_url(url: str) -> SplitResult:
    with suppress(ValueError):
        parts = urlsplit(url)
        is_http = parts.scheme in ("http", "https")
        if is_http and parts.hostname and parts.port != 0 and url.isprintable():
            return parts
    raise CountermarkError("the endpoint must be a URL, such as http://127.0.0.1:8000/v1")


def _api_key() -> str:
    key = os.environ.get(KEY_VARIABLE, "").strip()
    if not (key.isascii() and key.isprintable()):
        raise CountermarkError(f"{KEY_VARIABLE} must be one line of ASCII")
    return key


def _secrets_in(url: SplitResult) -> list[str]:
    """A URL's login, as written and as a Basic header holds it, and its query's values."""
    login = [unquote(it or "") for it in (url.username, url.password)]
    basic = b64encode(":".join(login).encode()).decode() if any(login) else ""
    return [*login, basic, *(value for _, value in parse_qsl(url.query))]


class Endpoint(CompletionClient):
    """A client for an OpenAI-compatible server. Its errors never repeat the URL or the API key.

    `url` is the base, such as http://127.0.0.1:8000/v1. Without `chat`, the model continues each
    prompt. `extra` fields go into every request. `max_tokens` replaces each call's own limit.
    Without it, a model that is seen to reason gets `REASONING_TOKENS` more, if it `may_reason`.

    A reply is the answer alone, without reasoning. One that has no text is "", and `unanswered`
    counts those by their cause.
    """

    def __init__(
        self,
        url: str,
        model: str,
        *,
        chat: bool = True,
        extra: Mapping[str, object] | None = None,
        max_tokens: int | None = None,
        may_reason: bool = True,
    ) -> None:
        parts, key = _checked_url(url), _api_key()
        if reserved := {"messages", "prompt", "n", "stream"}.intersection(extra or ()):
            raise CountermarkError(f"the extra fields cannot set {min(reserved)}")
        # A whole URL, because the client would append the route to a base URL's query.
        route = parts.path.rstrip("/") + ("/chat/completions" if chat else "/completions")
        self._url = parts._replace(path=route, fragment="").geturl()
        self._secrets = [key, *_secrets_in(parts)]
        self._headers: dict[str, Any] = {"Authorization": f"Bearer {key}" if key else openai.Omit()}
        self._fields, self.chat = {"model": model, **(extra or {})}, chat
        self._max_tokens, self._may_reason = max_tokens, may_reason and chat and not max_tokens
        self.unanswered: Counter[str] = Counter()
        # What the server's replies have shown so far.
        self._most_choices, self._limit_field = MOST_CHOICES, "max_tokens"
        self._takes_temperature = True
        self._reasons = self._has_answered = False
        self._unanswered_in_a_row = 0

    def sample(
        self,
        counts: Mapping[str, int],
        *,
        max_tokens: int,
        temperature: float,
        on_replies: OnReplies | None = None,
    ) -> dict[str, list[str]]:
        """Get `counts[prompt]` replies to each prompt, in one request if the server takes `n`.

        `on_replies` gets each request's replies at once, even if another request has failed.
        """
        replies: dict[str, list[str]] = {prompt: [] for prompt in counts}
        lock, stopped = threading.Lock(), threading.Event()

        def collect(prompt: str) -> None:
            try:
                while (lacking := counts[prompt] - len(replies[prompt])) and not stopped.is_set():
                    answers = self._answers(client, prompt, lacking, max_tokens, temperature)
                    with lock:
                        replies[prompt] += (texts := [it.text for it in answers])
                        if on_replies:
                            on_replies({prompt: texts})
                        self._count_unanswered(answers, first=lacking == counts[prompt])
            except BaseException:
                stopped.set()
                raise

        with self._client() as client, ThreadPoolExecutor(PARALLEL_REQUESTS) as pool:
            try:
                list(pool.map(collect, counts))
            finally:
                stopped.set()
        return replies

    def _client(self) -> openai.OpenAI:
        hooks: dict[str, Any] = {"request": [_drop_ambient_headers], "response": [_expose_error]}
        return openai.OpenAI(
            base_url=self._url,
            # The client wants some key, and would take OPENAI_API_KEY. The header replaces it.
            api_key="unused",
            default_headers=self._headers,
            http_client=openai.DefaultHttpxClient(event_hooks=hooks, follow_redirects=False),
        )

    def _count_unanswered(self, answers: list[Answer], *, first: bool) -> None:
        """Tally empty answers, and give up on a server that sends nothing else.

        `first` says that these are the prompt's first answers, so that a prompt counts once.
        """
        self.unanswered.update(it.why_empty for it in answers if not it.text)
        answered = any(it.text for it in answers)
        self._unanswered_in_a_row = 0 if answered else self._unanswered_in_a_row + first
        if self._unanswered_in_a_row >= MOST_UNANSWERED:
            why_empty, advice = answers[0].why_empty, ""
            if why_empty == OUT_OF_TOKENS:
                advice = ". Allow more with --max-tokens, or turn reasoning off with --extra"
            raise ModelError(
                f"the endpoint gave no text for {MOST_UNANSWERED} prompts in a row: the last "
                f"reply {why_empty}{advice}"
            )

    def _answers(
        self, client: openai.OpenAI, prompt: Prompt, count: int, max_tokens: int, temperature: float
    ) -> list[Answer]:
        """From one to `count` answers. A rejected request is adapted and sent again."""
        choices = first_choices = min(count, self._most_choices)
        while True:
            had_room = self._reasons or not self._may_reason
            body = self._body(prompt, choices, max_tokens, temperature)
            try:
                answers = self._post(client, body)[:choices]
            except _RejectedError as error:
                if self._adapt(body, str(error)):
                    continue
                if "higher max_tokens" in str(error):
                    answers = [Answer("", OUT_OF_TOKENS, cut_short=True)] * choices
                elif choices > 1:
                    choices //= 2
                    continue
                else:
                    self._post(client, self._body(CONTROL_PROMPT, 1, max_tokens, temperature))
                    return [Answer("", "was rejected by the server")] * count
            except _ServerError:
                # Some servers answer so to an `n` that they do not take. One choice tells that from
                # an outage at once, where each halving would wait out the retries again.
                if choices == 1:
                    raise
                choices = 1
                continue
            if choices < first_choices:
                self._most_choices = min(self._most_choices, choices)
            if had_room or not any(it.cut_short for it in answers):
                return answers
            self._reasons = True

    def _body(
        self, prompt: Prompt, choices: int, limit: int, temperature: float
    ) -> dict[str, object]:
        # JSON is sent as UTF-8, which has no lone surrogates.
        given = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt
        messages = [
            it | {"content": it["content"].encode(errors="replace").decode()} for it in given
        ]
        body: dict[str, object] = {"messages": messages}
        if not self.chat:
            body = {"prompt": messages[0]["content"]}
        body[self._limit_field] = self._max_tokens or limit + REASONING_TOKENS * self._reasons
        if self._takes_temperature:
            body["temperature"] = temperature
        if choices > 1:
            body["n"] = choices
        return body | self._fields

    def _adapt(self, body: Mapping[str, object], complaint: str) -> bool:
        """Stop sending a parameter that the server does not support. Says whether there was one."""
        sent = body.keys() - self._fields.keys()
        named = {it for it in sent if it in complaint and _UNSUPPORTED.search(complaint)}
        if "max_tokens" in named:
            self._limit_field = "max_completion_tokens"
        if "temperature" in named:
            self._takes_temperature = False
        return bool(named & {"max_tokens", "temperature"})

    def _post(self, client: openai.OpenAI, body: object) -> list[Answer]:
        retries = RETRIES if self._has_answered else FIRST_RETRIES
        try:
            completion: Any = client.post(
                self._url,
                body=body,
                cast_to=object,
                options={"max_retries": retries, "headers": self._headers},
            )
            answers = answers_in(completion, chat=self.chat)
        except openai.APIStatusError as error:
            raise self._failure(error) from None
        except openai.APIConnectionError as error:
            cause = type(error.__cause__ or error).__name__
            raise ModelError(
                f"the endpoint could not be reached ({cause}): check its URL"
            ) from None
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            answers = []
        if not answers:
            raise ModelError(f"the endpoint sent no {'chat ' * self.chat}completion")
        if not self.chat and completion.get("system_fingerprint") == "fp_ollama":
            raise ModelError(
                "Ollama's /completions applies the chat template, and so does not continue the "
                "text: ask it as a chat"
            )
        self._has_answered = True
        return answers

    def _failure(self, error: openai.APIStatusError) -> ModelError:
        status = error.status_code
        # A body that is not JSON is some proxy's page.
        body = error.body if "json" in error.response.headers.get("Content-Type", "json") else None
        reason = _reason(body, self._secrets)
        transient = status in (408, 409, 429) or status >= 500
        advice = "try again later" if transient else f"check its URL, model and {KEY_VARIABLE}"
        fault = _RejectedError if status in _REJECTIONS else ModelError
        if status >= 500:
            fault = _ServerError
        return fault(f"the endpoint answered {status}{f' ({reason})' * bool(reason)}: {advice}")
