"""The HTTP client for the server behind the gateway. Every failure becomes an `ApiError`."""

import ipaddress
import json
import urllib.request
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any
from urllib.parse import urlsplit

import aiohttp

from countermark.errors import CountermarkError
from countermark.gateway.protocol import ApiError, Chunks, Json
from countermark.gateway.settings import Settings

CONNECT_SECONDS = 10
# Of one body, or of one line of a stream.
MAX_REPLY_BYTES = 64_000_000


def is_loopback(host: str | None) -> bool:
    with suppress(ValueError):
        return host == "localhost" or ipaddress.ip_address(host or "").is_loopback
    return False


def broken(problem: str) -> ApiError:
    return ApiError(502, f"the upstream server {problem}", "upstream_failed")


def _json_object(data: bytes) -> Json:
    with suppress(ValueError, RecursionError):
        if isinstance(parsed := json.loads(data), dict):
            return parsed
    raise broken("sent something other than a JSON object")


class Upstream:
    """One server. `api` is the address of its OpenAI paths, and `root` that of its own."""

    def __init__(self, settings: Settings) -> None:
        try:
            url = urlsplit(settings.upstream.rstrip("/"))
            sound = url.scheme in ("http", "https") and url.hostname and url.port != 0
        except ValueError:
            sound = False
        if not sound or url.username or url.query or url.fragment:
            raise CountermarkError(
                "--upstream is an address such as http://127.0.0.1:11434, with no password or "
                "query: put an API key in COUNTERMARK_API_KEY"
            )
        self.api = url.geturl() if url.path else f"{url.geturl()}/v1"
        self.root = self.api.removesuffix("/v1")
        self._api_key, self._seconds = settings.api_key, settings.timeout
        if self._api_key and not (self._api_key.isascii() and self._api_key.isprintable()):
            raise CountermarkError("COUNTERMARK_API_KEY holds a character that no header may")
        direct = is_loopback(url.hostname) or urllib.request.proxy_bypass(url.netloc)
        self._proxy = None if direct else urllib.request.getproxies().get(url.scheme)

    @asynccontextmanager
    async def connected(self) -> AsyncIterator[None]:
        async with aiohttp.ClientSession(
            headers={"Authorization": f"Bearer {self._api_key}"} if self._api_key else None,
            timeout=aiohttp.ClientTimeout(sock_connect=CONNECT_SECONDS, sock_read=self._seconds),
            connector=aiohttp.TCPConnector(limit=0),
            # One caller's cookie must not go out with another's request.
            cookie_jar=aiohttp.DummyCookieJar(),
        ) as self._session:
            yield

    async def call(self, url: str, body: Json | None = None) -> Json:
        """POST `body`, or GET if there is none."""
        async with self._response(url, body) as response:
            return _json_object(await self._whole(response))

    async def ask(self, path: str, body: Json) -> Json:
        """`call` one of the server's own paths, where asking twice costs nothing."""
        try:
            return await self.call(self.root + path, body)
        except ApiError as error:
            # A server may close an idle connection just as it is used again.
            if error.error["code"] != "upstream_failed":
                raise
        return await self.call(self.root + path, body)

    async def events(self, url: str, body: Json) -> Chunks:
        """The objects of a stream of server-sent events."""
        async with self._response(url, body) as response:
            if response.content_type != "text/event-stream":
                raise broken("did not stream its reply")
            rest = b""
            async for data in response.content.iter_any():
                *lines, rest = (rest + data).split(b"\n")
                self._check_size(len(rest))
                for line in lines:
                    name, _, value = line.partition(b":")
                    if name != b"data":
                        continue
                    if value.strip() == b"[DONE]":
                        return
                    if (event := _json_object(value)).get("error"):
                        raise self._refusal(502, value)
                    yield event

    @asynccontextmanager
    async def _response(self, url: str, body: Json | None) -> AsyncIterator[aiohttp.ClientResponse]:
        method = "GET" if body is None else "POST"
        try:
            async with self._session.request(
                method, url, json=body, proxy=self._proxy, allow_redirects=False
            ) as response:
                if response.status != 200:
                    wait = response.headers.get("Retry-After")
                    raise self._refusal(response.status, await self._whole(response), wait)
                yield response
        except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError):
            raise broken("cannot be reached") from None
        except TimeoutError:
            message = f"the upstream server sent nothing for {self._seconds:g} s"
            raise ApiError(504, message, "upstream_stalled") from None
        except aiohttp.ClientError:
            raise broken("closed the connection before its reply was complete") from None

    async def _whole(self, response: aiohttp.ClientResponse) -> bytes:
        data = bytearray()
        async for part in response.content.iter_any():
            data += part
            self._check_size(len(data))
        return bytes(data)

    @staticmethod
    def _check_size(size: int) -> None:
        if size > MAX_REPLY_BYTES:
            raise broken(f"sent over {MAX_REPLY_BYTES:,} bytes at once")

    def _refusal(self, status: int, data: bytes, wait: str | None = None) -> ApiError:
        """The upstream's own error, with its status and fields."""
        if status == 401:
            # The caller's token is not at fault, and such messages quote part of the key.
            message = "the upstream server refused the gateway's COUNTERMARK_API_KEY"
            return ApiError(502, message, "upstream_unauthorized")
        said: Any = None
        with suppress(ApiError):
            hidden = data.replace(self._api_key.encode(), b"***") if self._api_key else data
            said = _json_object(hidden).get("error")
        message = said if isinstance(said, str) else f"the upstream server answered {status}"
        headers = {"Retry-After": wait} if wait else None
        error = ApiError(status if status >= 400 else 502, message, headers=headers)
        error.error |= said if isinstance(said, dict) else {}
        return error
