"""The gateway's ASGI application, and the server that runs it."""

import asyncio
import json
import logging
import traceback
from collections.abc import AsyncIterator, Callable
from contextlib import aclosing, asynccontextmanager, suppress
from pathlib import Path
from urllib.parse import unquote, urlsplit

from fastapi import HTTPException
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, Counter, generate_latest
from starlette.requests import ClientDisconnect
from starlette.requests import Request as HttpRequest
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from countermark.detection.detector import Detector
from countermark.engines.replies import ReplyMetrics, ReplyTexts, choices_of
from countermark.errors import CountermarkError, InputError
from countermark.gateway.marking import Marking
from countermark.gateway.protocol import CHAT, COMPLETIONS, ApiError, Json, Request, UnmarkableError
from countermark.gateway.settings import Settings
from countermark.gateway.upstream import is_loopback
from countermark.keys.keyring import Keyring
from countermark.keys.recipients import checked_name
from countermark.service import server
from countermark.service.metrics import RequestMetrics
from countermark.service.middleware import AuthMiddleware
from countermark.service.tokens import Caller, Role, Tokens, nameless

RECIPIENT_HEADER = "X-Countermark-For"
SHUTDOWN_SECONDS = 30

ROLES: dict[str, tuple[Role, ...]] = {
    f"/v1{CHAT}": ("chat", "trusted"),
    f"/v1{COMPLETIONS}": ("chat", "trusted"),
    "/v1/models": ("chat", "trusted"),
    "/metrics": ("monitor", "trusted"),
    "/health": (),
}
_LOCAL = nameless("(local)", "trusted")
_STREAM_START = {
    "type": "http.response.start",
    "status": 200,
    # The second keeps nginx from buffering.
    "headers": [(b"content-type", b"text/event-stream"), (b"x-accel-buffering", b"no")],
}

log = logging.getLogger(__name__)


def _json(body: Json, error: ApiError | None = None) -> Response:
    status, headers = (error.status, error.headers) if error else (200, None)
    return Response(json.dumps(body), status, headers, "application/json")


def _refusal(refusal: HTTPException) -> Response:
    detail = refusal.detail
    if refusal.status_code == 404:
        detail = f"no such path: the gateway serves {', '.join(ROLES)}"
    error = ApiError(refusal.status_code, detail, headers=refusal.headers)
    return _json({"error": error.error}, error)


def _for_caller(error: Exception) -> ApiError:
    """What the caller is told. The log gets the cause, and none of anybody's text."""
    if isinstance(error, ApiError):
        if error.status >= 500:
            own = str(error.error["code"]).startswith("upstream_")
            log.warning("%s", error if own else f"the upstream server answered {error.status}")
        return error
    if isinstance(error, CountermarkError):
        log.error("cannot mark: %s", error)
        return ApiError(503, "the gateway cannot use its key: see its log", "key_unusable")
    # The message might quote a reply.
    place = traceback.extract_tb(error.__traceback__)[-1]
    log.error("%s at %s, line %s", type(error).__name__, place.filename, place.lineno)
    return ApiError(502, "the gateway could not follow the upstream's reply", "upstream_failed")


def _local_caller(scope: Scope) -> Caller | None:
    """A program on this machine. A web page has an Origin, or by DNS rebinding another Host."""
    headers = HttpRequest(scope).headers
    with suppress(ValueError):
        host = urlsplit(f"//{headers.get('host', '')}").hostname
        relayed = any(it in headers for it in ("origin", "forwarded", "x-forwarded-for"))
        return _LOCAL if is_loopback(host) and not relayed else None
    return None


class _Sender:
    """Sends one reply. The status waits for the first chunk, so an early error has its own."""

    def __init__(self, scope: Scope, receive: Receive, send: Send, seconds: float) -> None:
        self._asgi, self._send, self._seconds = (scope, receive, send), send, seconds
        self._streaming = False

    async def whole(self, body: Json) -> None:
        await _json(body)(*self._asgi)

    async def event(self, data: str, *, last: bool = False) -> None:
        if not self._streaming:
            self._streaming = True
            await self._send(_STREAM_START)
        body = f"data: {data}\n\n".encode()
        # A caller that stops reading must not keep one of the upstream's slots.
        async with asyncio.timeout(self._seconds):
            await self._send({"type": "http.response.body", "body": body, "more_body": not last})

    async def error(self, error: ApiError) -> None:
        if self._streaming:
            await self.event(json.dumps({"error": error.error}), last=True)
        else:
            await _json({"error": error.error}, error)(*self._asgi)


class Gateway:
    """The paths of `ROLES`, behind the auth middleware."""

    def __init__(self, settings: Settings, keyring: Keyring) -> None:
        self.settings, self.marking = settings, Marking(settings, keyring)
        self.metrics = RequestMetrics()
        detector = Detector(self.marking.profile, keys_searched=self.marking.keys_searched)
        self._replies = ReplyMetrics(detector, self.metrics.registry)
        self._outcomes = Counter(
            "countermark_gateway_replies",
            "Replies marked, refused, or passed on with no mark.",
            ("caller", "outcome", "reason"),
            registry=self.metrics.registry,
        )

    @asynccontextmanager
    async def started(self) -> AsyncIterator[None]:
        async with self.marking.upstream.connected():
            await self.marking.start()
            yield

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        path, sender = scope["path"], _Sender(scope, receive, send, self.settings.timeout)
        try:
            if path == "/health":
                await sender.whole({"status": "ok"})
            elif path == "/metrics":
                page = generate_latest(self.metrics.registry)
                await Response(page, media_type=CONTENT_TYPE_PLAIN_0_0_4)(scope, receive, send)
            elif path == "/v1/models":
                upstream = self.marking.upstream
                await sender.whole(await upstream.call(f"{upstream.api}/models"))
            else:
                await self._complete(HttpRequest(scope, receive), sender)
        except (ClientDisconnect, TimeoutError):
            return
        except HTTPException:
            raise
        except Exception as error:
            await sender.error(_for_caller(error))

    async def _complete(self, http: HttpRequest, sender: _Sender) -> None:
        """Reply, and stop as soon as the caller has gone."""
        if http.method != "POST":
            raise ApiError(405, "send a POST", headers={"Allow": "POST"})
        caller = http.scope["admission"].caller
        recipient = self._recipient(caller, http.headers.get(RECIPIENT_HEADER))
        request = Request.parse(http.scope["path"].removeprefix("/v1"), await http.body())
        replying = asyncio.create_task(self._reply(request, caller, recipient, sender))
        leaving = asyncio.ensure_future(http.receive())
        try:
            await asyncio.wait((replying, leaving), return_when=asyncio.FIRST_COMPLETED)
        finally:
            leaving.cancel()
            replying.cancel()
        with suppress(asyncio.CancelledError):
            await replying

    def _recipient(self, caller: Caller, named: str | None) -> str | None:
        if named is not None and caller.role != "trusted":
            raise ApiError(403, f"{RECIPIENT_HEADER} needs a token with the role trusted")
        if not self.settings.recipients:
            if named is not None:
                raise ApiError(400, f"{RECIPIENT_HEADER} needs a gateway with --recipients")
            return None
        if named is None and caller is _LOCAL:
            raise ApiError(400, f"name the recipient in {RECIPIENT_HEADER}")
        try:
            name = (
                caller.name if named is None else unquote(named.encode("latin-1"), errors="strict")
            )
            return checked_name(name)
        except UnicodeError:
            raise ApiError(400, f"{RECIPIENT_HEADER} is not UTF-8") from None
        except InputError as error:
            raise ApiError(400, f"{RECIPIENT_HEADER}: {error}") from None

    async def _reply(
        self, request: Request, caller: Caller, recipient: str | None, sender: _Sender
    ) -> None:
        texts = ReplyTexts()
        try:
            async with aclosing(self.marking.reply(request, recipient)) as chunks:
                async for chunk in chunks:
                    texts.add(chunk)
                    for _, choice in choices_of(chunk):
                        if said := choice.get("countermark"):
                            outcome = "marked" if said["marked"] else "unmarked"
                            self._outcomes.labels(caller.name, outcome, said["reason"] or "").inc()
                    if request.options.stream:
                        await sender.event(json.dumps(chunk))
        except UnmarkableError as error:
            self._outcomes.labels(caller.name, "refused", error.reason).inc()
            raise
        await asyncio.to_thread(self._replies.observe, texts)
        await (sender.event("[DONE]", last=True) if request.options.stream else sender.whole(chunk))


def guarded(gateway: Gateway, tokens: Tokens) -> AuthMiddleware:
    """The whole application. If there are no tokens yet, local programs need none."""
    return AuthMiddleware(
        gateway,
        roles=ROLES,
        tokens=tokens,
        max_bytes=gateway.settings.max_bytes,
        metrics=gateway.metrics,
        anyone=None if tokens.callers() else _local_caller,
        refusal=_refusal,
    )


def serve(
    settings: Settings,
    keyring: Keyring,
    tokens: Tokens,
    host: str,
    port: int,
    *,
    tls: tuple[Path, Path] | None,
    on_ready: Callable[[str], None],
) -> None:
    """Run the gateway until SIGINT or SIGTERM."""
    gateway = Gateway(settings, keyring)
    with server.listen(host, port, is_guarded=bool(tokens.callers())) as listener:
        app = guarded(gateway, tokens)
        server.run(app, gateway.started(), listener, tls, SHUTDOWN_SECONDS, on_ready)
