"""The HTTP server: it listens, starts the workers, and runs uvicorn until told to stop."""

import asyncio
import ipaddress
import signal
import socket
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import Any

import uvicorn
from starlette.types import ASGIApp
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from countermark.errors import CountermarkError
from countermark.service.app import create_app
from countermark.service.dispatcher import Dispatcher
from countermark.service.settings import Settings
from countermark.service.tokens import Tokens

MAX_HEADER_BYTES = 65_536
ARRIVAL_SECONDS = 120.0
# Longer than clients keep an idle connection, so that none is closed just as it is used again.
KEEP_ALIVE_SECONDS = 75

_HEADERS = [
    ("Cache-Control", "no-store"),
    ("X-Content-Type-Options", "nosniff"),
    (
        "Content-Security-Policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
        "img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    ),
]


class BoundedHttpProtocol(HttpToolsProtocol):
    """uvicorn's httptools protocol, with limits on the headers' size and a request's arrival time.

    uvicorn has neither, and a client needs no token to hold a connection open.
    """

    _header_bytes = 0
    _arrival: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._start_clock()

    def connection_lost(self, exc: Exception | None) -> None:
        self._stop_clock()
        super().connection_lost(exc)

    def data_received(self, data: Any) -> None:
        self._start_clock()
        self._header_bytes += len(data)
        super().data_received(data)
        if self._header_bytes > MAX_HEADER_BYTES and not self.transport.is_closing():
            self.send_400_response("The headers are too long.")

    def on_body(self, body: bytes) -> None:
        self._header_bytes = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._header_bytes = 0
        self._stop_clock()
        super().on_message_complete()

    def _start_clock(self) -> None:
        self._arrival = self._arrival or self.loop.call_later(ARRIVAL_SECONDS, self.transport.abort)

    def _stop_clock(self) -> None:
        if self._arrival:
            self._arrival.cancel()
        self._arrival = None


def listen(host: str, port: int, *, is_guarded: bool) -> socket.socket:
    """A listening socket. Only a server that `is_guarded` may be reached from other machines."""
    try:
        family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        if not is_guarded and not ipaddress.ip_address(address[0]).is_loopback:
            raise CountermarkError(
                f"callers at {host} need tokens: make one with countermark serve tokens add NAME"
            )
        listener = socket.create_server(address, family=family)
    except (OSError, UnicodeError) as error:
        raise CountermarkError(f"cannot listen on {host}, port {port}: {error}") from None
    # A reply's headers and body are two writes, and the second must not wait for an ACK.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def run(
    app: ASGIApp,
    started: AbstractAsyncContextManager[object],
    listener: socket.socket,
    tls: tuple[Path, Path] | None,
    shutdown_seconds: int,
    on_ready: Callable[[str], None],
) -> None:
    """Serve `app` inside `started`, until SIGINT or SIGTERM.

    `tls` is a certificate chain and its key. `on_ready` is called with the server's URL.
    """
    config = uvicorn.Config(
        app,
        http=BoundedHttpProtocol,
        ws="none",
        lifespan="off",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        headers=_HEADERS,
        timeout_keep_alive=KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=shutdown_seconds,
        ssl_certfile=tls[0] if tls else None,
        ssl_keyfile=tls[1] if tls else None,
    )
    try:
        config.load()
    except OSError as error:
        raise CountermarkError(f"cannot use the TLS certificate and key: {error}") from None
    address, port = listener.getsockname()[:2]

    async def serving() -> None:
        async with started:
            name = f"[{address}]" if ":" in address else address
            server = uvicorn.Server(config)
            # These may come before uvicorn takes them over, and it sends them again as it ends.
            for number in (signal.SIGINT, signal.SIGTERM):
                signal.signal(number, lambda *_: setattr(server, "should_exit", True))
            on_ready(f"{'https' if tls else 'http'}://{name}:{port}")
            await server.serve([listener])

    with asyncio.Runner(loop_factory=config.get_loop_factory()) as runner:
        runner.run(serving())


def serve(
    settings: Settings,
    tokens: Tokens,
    host: str,
    port: int,
    *,
    tls: tuple[Path, Path] | None,
    on_ready: Callable[[str], None],
) -> None:
    """`run` the service with its workers."""
    with listen(host, port, is_guarded=bool(settings.public_rate or tokens.callers())) as listener:
        dispatcher = Dispatcher(settings)
        app = create_app(dispatcher, tokens)
        run(app, dispatcher.pool.started(), listener, tls, settings.max_seconds, on_ready)
