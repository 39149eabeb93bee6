"""`serve --public`: verdicts for callers with no token."""

import httpx
import pytest
import toy
from running import serving
from starlette.responses import Response
from starlette.testclient import TestClient

from countermark.service import middleware, public
from countermark.service.metrics import RequestMetrics
from countermark.service.tokens import Tokens


def test_anyone_gets_verdicts_and_nothing_else(keyring):
    key = keyring.add(toy.profile())
    options = "--workers=1", "--public", "--public-rate=3", "--proxies=1"
    with serving(keyring.folder, *options) as (url, _, _), httpx.Client(base_url=url) as client:

        def ask(forwarded, path="/v1/detect", **headers):
            headers["X-Forwarded-For"] = forwarded
            return client.post(path, json={"text": toy.text(key), "shades": True}, headers=headers)

        assert ask("192.0.2.1").json() == {"verdict": "marked"}
        assert [ask("192.0.2.1", it).status_code for it in ("/v1/mark", "/metrics")] == [403, 403]
        assert ask("192.0.2.1", Authorization="Bearer old.token").status_code == 401
        # What the caller wrote before the proxy's entry makes no difference.
        statuses = [ask(f"198.51.100.{it}, 192.0.2.1").status_code for it in range(3)]
        assert statuses == [200, 200, 429]
        assert [ask(f"2001:db8::{it}").status_code for it in range(4)] == [200, 200, 200, 429]
        assert ask("unknown").status_code == 400


@pytest.fixture
def guard(tmp_path):
    callers = public.PublicCallers(rate=1, proxies=1)
    options = {"roles": {"/": ("ordinary",)}, "tokens": Tokens(tmp_path), "max_bytes": 10}
    return middleware.AuthMiddleware(
        Response(), **options, metrics=RequestMetrics(), anyone=callers, shared=callers.bucket
    )


def statuses(guard, addresses):
    client = TestClient(guard)
    return [client.get("/", headers={"X-Forwarded-For": it}).status_code for it in addresses]


def test_many_addresses_share_one_limit_which_one_address_cannot_use_up(guard, monkeypatch):
    monkeypatch.setattr(middleware, "time", type("Clock", (), {"monotonic": lambda: 1e12}))
    assert statuses(guard, ["192.0.2.0"] * 120).count(200) == 1
    assert statuses(guard, [f"192.0.2.{it}" for it in range(1, 120)]).count(200) == 99


def test_addresses_are_forgotten_once_their_limits_have_refilled(guard, monkeypatch):
    minutes = iter(range(10**9, 10**10))
    monkeypatch.setattr(
        middleware, "time", type("Clock", (), {"monotonic": lambda: 60.0 * next(minutes)})
    )
    assert set(statuses(guard, [f"192.0.2.{it}" for it in range(50)])) == {200}
    assert len(guard._usage) == 1
