"""Listen, start the workers, and serve until told to stop."""

import asyncio
import ipaddress
import signal
import socket
from collections.abc import Callable
from pathlib import Path

import uvicorn

from countermark.errors import CountermarkError
from countermark.service.app import create_app
from countermark.service.connection import Connection
from countermark.service.desk import Desk
from countermark.service.settings import Settings
from countermark.service.tokens import Tokens

_HEADERS = [
    ("Cache-Control", "no-store"),
    ("X-Content-Type-Options", "nosniff"),
    (
        "Content-Security-Policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
        "img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    ),
]


def _listen(host: str, port: int, *, has_tokens: bool) -> socket.socket:
    try:
        family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        if not has_tokens and not ipaddress.ip_address(address[0]).is_loopback:
            raise CountermarkError(
                f"callers at {host} need tokens: make one with countermark serve tokens add NAME"
            )
        listener = socket.create_server(address, family=family)
    except (OSError, UnicodeError) as error:
        raise CountermarkError(f"cannot listen on {host}, port {port}: {error}") from None
    # A reply's headers and body are two writes, and the second must not wait for an ACK.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _config(desk: Desk, tokens: Tokens, tls: tuple[Path, Path] | None) -> uvicorn.Config:
    config = uvicorn.Config(
        create_app(desk, tokens),
        http=Connection,
        ws="none",
        lifespan="off",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        headers=_HEADERS,
        timeout_graceful_shutdown=desk.settings.max_seconds,
        ssl_certfile=tls[0] if tls else None,
        ssl_keyfile=tls[1] if tls else None,
    )
    try:
        config.load()
    except OSError as error:
        raise CountermarkError(f"cannot use the TLS certificate and key: {error}") from None
    return config


def serve(
    settings: Settings,
    tokens: Tokens,
    host: str,
    port: int,
    *,
    tls: tuple[Path, Path] | None,
    on_ready: Callable[[str], None],
) -> None:
    """`tls` is a certificate chain and its key. `on_ready` gets the service's URL."""
    with _listen(host, port, has_tokens=bool(tokens.callers())) as listener:
        address, port = listener.getsockname()[:2]
        desk = Desk(settings)
        config = _config(desk, tokens, tls)

        async def run() -> None:
            async with desk.pool.started():
                name = f"[{address}]" if ":" in address else address
                on_ready(f"{'https' if tls else 'http'}://{name}:{port}")
                # uvicorn takes these signals while it serves, and sends them again as it ends.
                for number in (signal.SIGINT, signal.SIGTERM):
                    signal.signal(number, signal.SIG_IGN)
                await uvicorn.Server(config).serve([listener])

        with asyncio.Runner(loop_factory=config.get_loop_factory()) as runner:
            runner.run(run())
