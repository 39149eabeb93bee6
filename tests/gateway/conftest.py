import asyncio
import socket
from contextlib import ExitStack, asynccontextmanager

import openai
import pytest
import stand_in
import uvicorn

from countermark.gateway.app import Gateway, guarded
from countermark.gateway.settings import Settings
from countermark.service.tokens import Tokens


@pytest.fixture
def upstream():
    with stand_in.in_thread(stand_in.started()) as server:
        yield server


@pytest.fixture
def tokens(keyring):
    return Tokens(keyring.folder / "service")


@asynccontextmanager
async def _running(gateway, tokens):
    config = uvicorn.Config(guarded(gateway, tokens), lifespan="off", log_config=None, ws="none")
    config.load()
    connections = uvicorn.Server(config).server_state

    def protocol():
        return config.http_protocol_class(config=config, server_state=connections, app_state={})

    async with gateway.started():
        loop = asyncio.get_running_loop()
        server = await loop.create_server(protocol, "127.0.0.1", 0, family=socket.AF_INET)
        yield f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        server.close()
        await asyncio.gather(*connections.tasks)


@pytest.fixture
def start(upstream, keyring, tokens):
    """Starts a gateway in this process, before one of the stand-in's servers. Gives its client."""

    def client(kind, variant=None, *, key=None, **options):
        keyring.add(key or stand_in.profile(variant or "words"))
        settings = Settings("chat", f"{upstream.url}/{kind}/v1", stand_in.API_KEY, **options)
        url = stack.enter_context(stand_in.in_thread(_running(Gateway(settings, keyring), tokens)))
        made = openai.OpenAI(base_url=f"{url}/v1", api_key="unused", max_retries=0)
        return stack.enter_context(made)

    with ExitStack() as stack:
        yield client
