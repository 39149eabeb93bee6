"""Who may ask what, and how much. All of it is settled before a request's body is read."""

import time
from collections.abc import Mapping
from dataclasses import dataclass

from fastapi import HTTPException
from fastapi.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from countermark.service.limits import Allowance
from countermark.service.metrics import Metrics
from countermark.service.tokens import Caller, Role, Tokens

BYTES_PER_TEXT = 100_000
FULL_BODIES_AT_ONCE = 4

_NO_TOKEN = "a bearer token is needed: the operator makes one with countermark serve tokens add"


@dataclass(frozen=True)
class Admitted:
    caller: Caller
    allowance: Allowance


class Gate:
    """`roles` names who may use each path, with none for a public one. Other paths get a 404."""

    def __init__(
        self,
        app: ASGIApp,
        *,
        roles: Mapping[str, tuple[Role, ...]],
        tokens: Tokens,
        max_bytes: int,
        metrics: Metrics,
    ) -> None:
        self._app = app
        self._roles = roles
        self._tokens = tokens
        self._max_bytes = max_bytes
        self._metrics = metrics
        self._allowances: dict[str, Allowance] = {}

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
            reply = JSONResponse({"detail": refusal.detail}, refusal.status_code, refusal.headers)
            await reply(scope, receive, noting_status)
        finally:
            self._metrics.requests.labels(path, status).inc()
            self._metrics.seconds.labels(path).observe(time.monotonic() - began)

    async def _guarded(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = dict(scope["headers"])
        caller = self._caller(headers.get(b"authorization", b""))
        if caller.role not in (roles := self._roles[scope["path"]]):
            raise HTTPException(403, f"this needs a token with the role {' or '.join(roles)}")
        allowance = self._allowances.setdefault(caller.sha256, Allowance(caller.rate))
        allowance.rate = caller.rate
        self._check_size(int(headers.get(b"content-length", 0)))
        allowance.take(1)
        scope["admitted"], size = Admitted(caller, allowance), 0

        async def counting_bytes() -> Message:
            # A body sent in chunks declares no length.
            nonlocal size
            message = await receive()
            size += (more := len(message.get("body", b"")))
            allowance.bytes_held += more
            self._check_size(size)
            if allowance.bytes_held > FULL_BODIES_AT_ONCE * self._max_bytes:
                raise HTTPException(429, "too many large requests at once", {"Retry-After": "1"})
            return message

        try:
            await self._app(scope, counting_bytes, send)
        finally:
            allowance.bytes_held -= size
            allowance.spend(size // BYTES_PER_TEXT)

    def _check_size(self, size: int) -> None:
        if size > self._max_bytes:
            raise HTTPException(413, f"the request is over the limit of {self._max_bytes:,} bytes")

    def _caller(self, authorization: bytes) -> Caller:
        """Loopback is no exception: a proxy, a tunnel or a web page can relay anyone from there."""
        scheme, _, token = authorization.decode("latin-1").partition(" ")
        if scheme.lower() == "bearer" and (caller := self._tokens.find(token.strip())):
            return caller
        problem = "the token is unknown or revoked" if token else _NO_TOKEN
        raise HTTPException(401, problem, {"WWW-Authenticate": "Bearer"})
