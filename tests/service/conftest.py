"""One real service, started from the command line and shared by the tests."""

import secrets
from types import SimpleNamespace

import httpx
import pytest
import toy
from running import serving

from countermark import Keyring
from countermark.service.tokens import Tokens

LIMITS = ("--max-bytes", "300000", "--max-characters", "100000")


@pytest.fixture(scope="session")
def service(tmp_path_factory):
    ring = Keyring(tmp_path_factory.mktemp("service") / "keyring")
    key = ring.add(toy.profile("gumbel", 1).with_payload_bits(8))
    ring.add(toy.profile("homoglyph", 2))
    tokens = Tokens(ring.folder / "service")

    def token(role, rate=100_000):
        return tokens.add(f"{role}-{secrets.token_hex(4)}", role, rate)

    with (
        serving(ring.folder, "--workers", "1", *LIMITS) as (url, process, log),
        httpx.Client(base_url=url, trust_env=False, timeout=None) as client,
    ):

        def ask(path, token=None, *, headers=(), **request):
            headers = dict(headers) | ({"Authorization": f"Bearer {token}"} if token else {})
            method = "POST" if request.keys() & {"json", "content"} else "GET"
            return client.request(method, path, headers=headers, **request)

        yield SimpleNamespace(
            url=url,
            ask=ask,
            process=process,
            log=log,
            keyring=ring,
            tokens=tokens,
            token=token,
            ordinary=token("ordinary"),
            trusted=token("trusted"),
            marked=toy.text(key, payload="2a"),
            plain=toy.text(None, seed=5),
        )
