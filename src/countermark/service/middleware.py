"""Authentication, roles, rate limits and size limits, checked before a request's body is read."""

import asyncio
import math
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from itertools import islice

from fastapi import HTTPException
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from countermark.service.metrics import RequestMetrics
from countermark.service.tokens import Caller, Role, Tokens

# Each 100 kB of a body counts against the rate as one more text.
BYTES_PER_TEXT = 100_000
FULL_BODIES_AT_ONCE = 4

_NO_TOKEN = "a bearer token is needed: the operator makes one with countermark serve tokens add"


class TokenBucket:
    """One caller's rate limit: a token bucket of `rate` texts, which refills in a minute."""

    def __init__(self, rate: int) -> None:
        self.rate = rate
        self._left = float(rate)
        self._counted = time.monotonic()

    def spend(self, texts: int) -> None:
        """Refill for the time that has passed, and remove `texts`, even if that leaves a debt."""
        now = time.monotonic()
        self._left = min(self.rate, self._left + (now - self._counted) * self.rate / 60) - texts
        self._counted = now

    @property
    def is_full(self) -> bool:
        self.spend(0)
        return self._left >= self.rate

    def take(self, texts: int, *, paid: int = 0) -> None:
        """Remove a request's `texts`, less those `paid` already, or raise and remove none."""
        if texts > self.rate:
            raise HTTPException(413, f"this token may send at most {self.rate:,} texts at once")
        self.spend(0)
        if self._left < texts - paid:
            seconds = math.ceil((texts - self._left) * 60 / self.rate)
            raise HTTPException(
                429,
                f"over the limit of {self.rate:,} texts a minute: try again in {seconds} s",
                {"Retry-After": str(seconds)},
            )
        self._left -= texts - paid


@dataclass
class Usage:
    """What one caller is using, over all of its requests."""

    bucket: TokenBucket
    bytes_in_progress: int = 0
    # Held while one of an ordinary caller's files or long texts is queued or at work.
    long_job: asyncio.Lock = field(default_factory=asyncio.Lock)
    requests_in_progress: int = 0
    # The limit of all who have no token, if this is one of them.
    shared: TokenBucket | None = None

    def take(self, texts: int, *, paid: int = 0) -> None:
        """The caller's own limit comes first, so that its refused requests cost others nothing."""
        self.bucket.take(texts, paid=paid)
        if self.shared:
            self.shared.take(texts, paid=paid)


@dataclass(frozen=True)
class Admission:
    """A request's authenticated caller. Routes find it in the ASGI scope, under "admission"."""

    caller: Caller
    usage: Usage


def _detail(refusal: HTTPException) -> Response:
    return JSONResponse({"detail": refusal.detail}, refusal.status_code, refusal.headers)


class AuthMiddleware:
    """ASGI middleware that enforces tokens, roles and limits, and counts every reply.

    `roles` names who may use each path, with none for a public one. Other paths get a 404.
    `anyone` may admit a request that has no valid token, and all such callers also draw on the
    `shared` limit. `refusal` gives a refusal its body.
    """

    def __init__(
        self,
        app: ASGIApp,
        *,
        roles: Mapping[str, tuple[Role, ...]],
        tokens: Tokens,
        max_bytes: int,
        metrics: RequestMetrics,
        anyone: Callable[[Scope], Caller | None] | None = None,
        shared: TokenBucket | None = None,
        refusal: Callable[[HTTPException], Response] = _detail,
    ) -> None:
        self._app = app
        self._roles = roles
        self._tokens = tokens
        self._max_bytes = max_bytes
        self._metrics = metrics
        self._anyone = anyone
        self._shared = shared
        self._refusal = refusal
        self._usage: dict[str, Usage] = {}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        path = scope["path"] if scope["path"] in self._roles else "other"
        began, status = time.monotonic(), 500

        async def noting_status(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            if path == "other":
                raise HTTPException(404, "no such path: see /openapi.json")
            serve = self._guarded if self._roles[path] else self._app
            await serve(scope, receive, noting_status)
        except HTTPException as refusal:
            await self._refusal(refusal)(scope, receive, noting_status)
        finally:
            self._metrics.requests.labels(path, status).inc()
            self._metrics.seconds.labels(path).observe(time.monotonic() - began)

    async def _guarded(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = dict(scope["headers"])
        caller, has_token = self._caller(scope, headers.get(b"authorization", b""))
        if caller.role not in (roles := self._roles[scope["path"]]):
            raise HTTPException(403, f"this needs a token with the role {' or '.join(roles)}")
        if caller.sha256 not in self._usage:
            self._forget_idle_callers()
            shared = None if has_token else self._shared
            self._usage[caller.sha256] = Usage(TokenBucket(caller.rate), shared=shared)
        usage = self._usage[caller.sha256]
        usage.bucket.rate = caller.rate
        self._check_size(int(headers.get(b"content-length", 0)))
        usage.take(1)
        scope["admission"], size = Admission(caller, usage), 0

        async def counting_bytes() -> Message:
            # A body sent in chunks declares no length.
            nonlocal size
            message = await receive()
            size += (more := len(message.get("body", b"")))
            usage.bytes_in_progress += more
            self._check_size(size)
            if usage.bytes_in_progress > FULL_BODIES_AT_ONCE * self._max_bytes:
                raise HTTPException(429, "too many large requests at once", {"Retry-After": "1"})
            return message

        usage.requests_in_progress += 1
        try:
            await self._app(scope, counting_bytes, send)
        finally:
            usage.requests_in_progress -= 1
            usage.bytes_in_progress -= size
            usage.bucket.spend(size // BYTES_PER_TEXT)

    def _forget_idle_callers(self) -> None:
        """Drop up to two callers who are as good as new. Doing so for each new one bounds them."""
        for name in list(islice(self._usage, 2)):
            usage = self._usage.pop(name)
            if usage.requests_in_progress or not usage.bucket.is_full:
                self._usage[name] = usage

    def _check_size(self, size: int) -> None:
        if size > self._max_bytes:
            raise HTTPException(413, f"the request is over the limit of {self._max_bytes:,} bytes")

    def _caller(self, scope: Scope, authorization: bytes) -> tuple[Caller, bool]:
        """The caller, and whether a token says so.

        Loopback needs one too: a proxy or a web page can relay anyone.
        """
        scheme, _, token = authorization.decode("latin-1").partition(" ")
        if scheme.lower() == "bearer" and (caller := self._tokens.find(token.strip())):
            return caller, True
        if self._anyone and (caller := self._anyone(scope)):
            return caller, False
        problem = "the token is unknown or revoked" if token else _NO_TOKEN
        raise HTTPException(401, problem, {"WWW-Authenticate": "Bearer"})
