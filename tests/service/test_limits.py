import asyncio
import http.client
import socket
from contextlib import closing, suppress
from types import SimpleNamespace
from urllib.parse import urlsplit

import pytest
import uvicorn
from fastapi import HTTPException
from hypothesis import given
from hypothesis import strategies as st
from uvicorn.server import ServerState

from countermark.service import dispatcher, middleware, server
from countermark.service.metrics import Metrics
from countermark.service.middleware import AuthMiddleware
from countermark.service.tokens import Tokens


def status_before_the_body(service, token, length, path="/v1/detect"):
    with closing(http.client.HTTPConnection(urlsplit(service.url).netloc)) as link:
        headers = {"Authorization": f"Bearer {token}", "Content-Length": str(length)}
        link.request("POST", path, headers=headers)
        return link.getresponse().status


def test_refusals_do_not_wait_for_the_body(service):
    spent = service.token("ordinary", rate=1)
    service.ask("/v1/access", spent)
    assert status_before_the_body(service, service.trusted, 300_001) == 413
    assert status_before_the_body(service, "unknown.token", 10) == 401
    assert status_before_the_body(service, service.ordinary, 10, "/v1/mark") == 403
    assert status_before_the_body(service, spent, 10) == 429


def test_each_limit_on_size_is_named(service):
    for path, request, limit in (
        ("/v1/detect", {"content": iter([b" " * 100_000] * 4)}, "300,000 bytes"),
        ("/v1/detect/document?format=txt", {"content": iter([b" " * 300_001])}, "300,000 bytes"),
        ("/v1/detect", {"json": {"text": " " * 100_001}}, "100,000 characters"),
        ("/v1/detect/batch", {"json": {"texts": [" " * 50_001] * 2}}, "100,000 characters"),
        ("/v1/detect/document?format=txt", {"content": " " * 100_001}, "100,000 characters"),
    ):
        reply = service.ask(path, service.trusted, **request)
        assert reply.status_code == 413 and limit in reply.json()["detail"]
    assert service.ask("/v1/detect", service.trusted, json={"text": " " * 100_000}).is_success


def test_a_batch_counts_each_text_against_its_own_callers_rate(service):
    token, other = service.token("ordinary", rate=5), service.token("ordinary", rate=5)

    def send(token, count):
        return service.ask("/v1/detect/batch", token, json={"texts": ["Hi"] * count})

    assert send(token, 4).status_code == 200
    refused = send(token, 3)
    assert refused.status_code == 429 and 1 <= int(refused.headers["Retry-After"]) <= 36
    assert send(other, 6).status_code == 413
    assert send(other, 4).status_code == 200


def test_endless_headers_are_cut_off(service):
    address = urlsplit(service.url)
    with socket.create_connection((address.hostname, address.port)) as link:
        link.sendall(b"GET /health HTTP/1.1\r\nPadding: " + b"a" * 70_000)
        with suppress(ConnectionResetError):
            assert link.recv(100).startswith(b"HTTP/1.1 400")
    assert service.ask("/health").is_success


def test_a_token_bucket_refills_at_its_rate_and_no_further(monkeypatch):
    clock = SimpleNamespace(now=0.0, monotonic=lambda: clock.now)
    monkeypatch.setattr(middleware, "time", clock)
    bucket = middleware.TokenBucket(120)
    for clock.now, available in ((3600, 120), (3610, 20), (3610.5, 1)):
        bucket.take(available)
        with pytest.raises(HTTPException) as refusal:
            bucket.take(10)
        assert refusal.value.headers == {"Retry-After": "5"}


def test_one_caller_cannot_fill_the_memory(tmp_path):
    tokens, statuses = Tokens(tmp_path), []

    async def app(scope, receive, send):
        await receive()
        await asyncio.sleep(0)
        await send({"status": 200})

    async def receive():
        return {"body": bytes(100)}

    async def send(message):
        statuses.append(message.get("status"))

    async def ask(count, *headers):
        statuses.clear()
        scope = {"type": "http", "path": "/", "headers": headers}
        await asyncio.gather(*(guarded(dict(scope), receive, send) for _ in range(count)))
        return sorted(filter(None, statuses))

    roles = {"/": ("ordinary", "trusted")}
    guarded = AuthMiddleware(app, roles=roles, tokens=tokens, max_bytes=100, metrics=Metrics(None))
    bearer = (b"authorization", f"Bearer {tokens.add('big')}".encode())
    for _ in range(2):
        assert asyncio.run(ask(5, bearer)) == [200] * 4 + [429]


@given(st.floats(0.01, 0.99), st.floats(0.01, 0.99), st.integers(0, 9))
def test_searches_that_end_within_one_tick_are_released_together(first, second, ticks):
    ends = [5 + (ticks + share) * 0.02 for share in (first, second)]
    one, other = (dispatcher.release_time(5, end, 15_000) for end in ends)
    assert one == other == pytest.approx(5 + (ticks + 1) * 0.02)


@pytest.mark.parametrize(
    "sent", [b"", b"GET / HT", b"PUT / HTTP/1.1\r\nContent-Length: 9\r\n\r\n1"]
)
def test_a_request_that_never_finishes_arriving_is_dropped(monkeypatch, sent):
    monkeypatch.setattr(server, "ARRIVAL_SECONDS", 0.01)

    async def app(scope, receive, send):
        while (await receive())["type"] != "http.disconnect":
            pass

    async def run():
        config, state = uvicorn.Config(app, log_config=None, ws="none"), ServerState()
        ours, theirs = socket.socketpair()
        theirs.sendall(sent)
        await asyncio.get_running_loop().connect_accepted_socket(
            lambda: server.BoundedHttpProtocol(config, state, {}), ours
        )
        with theirs:
            assert state.connections
            for _ in range(5):
                await asyncio.sleep(0.01)
            assert not state.connections

    asyncio.run(run())
