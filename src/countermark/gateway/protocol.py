"""The OpenAI API's requests, replies and errors, as far as the gateway must understand them."""

import json
import secrets
import time
from collections.abc import AsyncGenerator, Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, ValidationError

Json = dict[str, Any]
# A streamed reply's chunks, or the one body of a reply that is not streamed.
Chunks = AsyncGenerator[Json, None]

CHAT, COMPLETIONS = "/chat/completions", "/completions"
MOST_CHOICES = 128

# Why a reply has no mark. These are the labels of the metrics, too.
REASONS = {
    "json": "a mark could damage JSON or a grammar's output",
    "tool_call": "a mark could damage a tool call",
    "tool_named": "prose that names a tool cannot be told from a call of it",
    "greedy": "greedy decoding leaves no choice to mark: use a temperature above 0",
    "media": "images, audio and files cannot be continued a token at a time",
    "option": "the request has an option that marking cannot honour",
    "model": "this model is not one that the key can mark",
    "too_short": "the text is too short, or is code",
}
# Refusing these would break programs, and they hold little prose.
NOT_PROSE = ("json", "tool_call")


class ApiError(Exception):
    """An error for the caller, in the shape that OpenAI's clients read."""

    def __init__(
        self, status: int, message: str, code: Any = None, headers: Mapping[str, str] | None = None
    ) -> None:
        super().__init__(message)
        self.status, self.headers = status, headers
        kind = "invalid_request_error" if status < 500 else "server_error"
        self.error: Json = {"message": message, "type": kind, "param": None, "code": code}


class UnmarkableError(ApiError):
    """A reply cannot be marked. The caller sees this only if the operator refuses such replies."""

    def __init__(self, reason: str, detail: str | None = None) -> None:
        cause = REASONS[reason] + (f" ({detail})" if detail else "")
        super().__init__(400, f"this gateway serves only marked replies, and {cause}", "unmarkable")
        self.reason = reason


class Options(BaseModel, strict=True, allow_inf_nan=False):
    """The fields that the gateway acts on. The upstream judges the others."""

    model: str = ""
    stream: bool | None = None
    stream_options: Json | None = None
    n: Annotated[int, Field(ge=1, le=MOST_CHOICES)] | None = None
    stop: str | Annotated[list[str], Field(max_length=64)] | None = None
    # llama-server takes -1 for no limit.
    max_tokens: Annotated[int, Field(ge=-1)] | None = None
    max_completion_tokens: Annotated[int, Field(ge=-1)] | None = None
    temperature: float | None = None
    top_p: Annotated[float, Field(ge=0, le=1)] | None = None
    top_k: int | None = None
    min_p: float | None = None
    seed: int | None = None
    messages: list[Json] | None = None
    tools: list[Json] | None = None
    functions: list[Json] | None = None
    response_format: Json | None = None
    vllm_xargs: Json | None = None


@dataclass(frozen=True, repr=False)
class Request:
    """A caller's request to `path`, which is `CHAT` or `COMPLETIONS`."""

    path: str
    body: Json
    options: Options

    @classmethod
    def parse(cls, path: str, data: bytes) -> "Request":
        try:
            body = json.loads(data)
            options = Options.model_validate(body)
        except ValidationError as error:
            first = error.errors()[0]
            place = first["loc"][0] if first["loc"] else "the body"
            raise ApiError(400, f"{place}: {first['msg']}") from None
        except (ValueError, RecursionError):
            raise ApiError(400, "the body is not valid JSON") from None
        if (needed := "messages" if path == CHAT else "prompt") not in body:
            raise ApiError(400, f"{needed} is required")
        # With these a caller could name any recipient to the vLLM plug-in, or take another's slot.
        body.pop("id_slot", None)
        if extras := options.vllm_xargs:
            body["vllm_xargs"] = {k: v for k, v in extras.items() if "countermark" not in k}
        return cls(path, body, options)

    @property
    def stops(self) -> list[str]:
        stop = self.options.stop or []
        return [stop] if isinstance(stop, str) else [it for it in stop if it]

    @property
    def max_tokens(self) -> int | None:
        limits = self.options.max_completion_tokens, self.options.max_tokens
        return next((it for it in limits if it is not None and it >= 0), None)

    @property
    def tool_names(self) -> list[str]:
        """The names of the tools that the model may call."""
        if self.body.get("tool_choice") == "none":
            return []
        tools = [*(self.options.tools or ()), *(self.options.functions or ())]
        described = (it.get(str(it.get("type")), it) for it in tools)
        return [str(it.get("name", "")) if isinstance(it, dict) else "" for it in described]

    def check_is_prose(self) -> None:
        """Raise `UnmarkableError` if the request asks for something that no key can mark."""
        body, form = self.body, self.options.response_format or {}
        constraints = ("grammar", "json_schema", "guided_json", "structured_outputs")
        if form.get("type", "text") != "text" or any(body.get(it) for it in constraints):
            raise UnmarkableError("json")
        if self.tool_names and body.get("tool_choice") not in (None, "auto"):
            raise UnmarkableError("tool_call")
        # The probabilities would be those of another text.
        self.check_lacks("logprobs", "top_logprobs", "n_probs", "echo", "suffix", "audio")

    def check_lacks(self, *names: str) -> None:
        for name in names:
            if self.body.get(name):
                raise UnmarkableError("option", name)

    def check_is_text(self) -> None:
        """Raise `UnmarkableError` unless the prompt is one text."""
        if self.path == COMPLETIONS and not isinstance(self.body["prompt"], str):
            raise UnmarkableError("option", "a prompt that is not one string")
        for message in self.options.messages or ():
            parts = content if isinstance(content := message.get("content"), list) else ()
            if any(isinstance(it, dict) and it.get("type") != "text" for it in parts):
                raise UnmarkableError("media")


def label(reason: str | None) -> Json:
    """What a finished choice says of itself, under "countermark"."""
    return {"marked": reason is None, "reason": reason}


@dataclass(frozen=True)
class Delta:
    """The next part of one choice. `field` is "content", or the upstream's name for reasoning.

    The last part says whether the text `is_marked`.
    """

    index: int
    text: str = ""
    field: str = "content"
    finish_reason: Literal["stop", "length"] | None = None
    is_marked: bool = True


@dataclass(repr=False)
class Reply:
    """Puts what the gateway wrote itself into chunks, or into one body."""

    request: Request
    prompt_tokens: int = 0
    completion_tokens: int = 0
    _id: str = field(default_factory=lambda: secrets.token_hex(12))
    _created: int = field(default_factory=lambda: int(time.time()))
    _choices: dict[int, Json] = field(default_factory=dict)
    _unmarked: set[int] = field(default_factory=set)

    def add(self, delta: Delta) -> list[Json]:
        """The chunks to send now."""
        part: Json = {delta.field: delta.text} if delta.text else {}
        if not delta.is_marked:
            self._unmarked.add(delta.index)
        if delta.index not in self._choices:
            self._choices[delta.index] = {"role": "assistant", "content": ""}
            part = {"role": "assistant"} | part
        if self.request.options.stream:
            return [self._body([self._choice(delta.index, "delta", part, delta.finish_reason)])]
        whole = self._choices[delta.index]
        whole[delta.field] = whole.get(delta.field, "") + delta.text
        whole["finish_reason"] = delta.finish_reason
        return []

    def close(self) -> list[Json]:
        """The last chunks, or the whole body."""
        usage = {
            "prompt_tokens": self.prompt_tokens,
            "completion_tokens": self.completion_tokens,
            "total_tokens": self.prompt_tokens + self.completion_tokens,
        }
        if self.request.options.stream:
            wanted = (self.request.options.stream_options or {}).get("include_usage")
            return [self._body([]) | {"usage": usage}] if wanted else []
        choices = [
            self._choice(index, "message", whole, whole.pop("finish_reason"))
            for index, whole in self._choices.items()
        ]
        return [self._body(choices) | {"usage": usage}]

    def _choice(self, index: int, name: str, part: Json, finish_reason: str | None) -> Json:
        said = {name: part} if self.request.path == CHAT else {"text": part.get("content", "")}
        choice = {"index": index, **said, "logprobs": None, "finish_reason": finish_reason}
        reason = "too_short" if index in self._unmarked else None
        return choice | {"countermark": label(reason)} if finish_reason else choice

    def _body(self, choices: list[Json]) -> Json:
        chat, options = self.request.path == CHAT, self.request.options
        kind = "chat.completion.chunk" if options.stream else "chat.completion"
        return {
            "id": f"{'chatcmpl' if chat else 'cmpl'}-{self._id}",
            "object": kind if chat else "text_completion",
            "created": self._created,
            "model": options.model,
            "choices": choices,
        }
