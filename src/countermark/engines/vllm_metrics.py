"""Adds the share of detectable replies to vLLM's /metrics.

Name it beside the plug-in: `--middleware countermark.engines.vllm_metrics.Detectable`. It tests the
text that callers get, in the front end, so it sees every cause of a lost mark and slows no step.
"""

import asyncio
import json
from collections.abc import Iterator
from contextlib import suppress

from prometheus_client import REGISTRY, CollectorRegistry
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from countermark.detection.detector import Detector
from countermark.engines.replies import ReplyMetrics, ReplyTexts
from countermark.errors import CountermarkError
from countermark.keys.keyring import Keyring

_PATHS = ("/v1/chat/completions", "/v1/completions")


class Detectable:
    """ASGI middleware for any OpenAI-compatible server. It searches the default keyring."""

    def __init__(self, app: ASGIApp, registry: CollectorRegistry = REGISTRY) -> None:
        self._app, self._keyring = app, Keyring()
        self._metrics = ReplyMetrics(self._detector(), registry)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or not scope["path"].endswith(_PATHS):
            return await self._app(scope, receive, send)
        texts, unread, succeeded = ReplyTexts(), bytearray(), False

        async def reading(message: Message) -> None:
            nonlocal succeeded
            await send(message)
            succeeded = succeeded or message.get("status") == 200
            if succeeded and message["type"] == "http.response.body":
                unread.extend(message.get("body", b""))
                for line in _take_lines(unread, last=not message.get("more_body")):
                    # A stream also has blank lines and "[DONE]".
                    with suppress(ValueError):
                        texts.add(json.loads(line.removeprefix(b"data:")))

        await self._app(scope, receive, reading)
        await asyncio.to_thread(self._observe, texts)
        return None

    def _detector(self) -> Detector:
        self._stamp = self._keyring.stamp()
        return Detector([key for key in self._keyring if key.scheme.needs_model])

    def _observe(self, texts: ReplyTexts) -> None:
        # Keys may be added while the server runs. If one is damaged, the last good set serves.
        with suppress(CountermarkError):
            if self._keyring.stamp() != self._stamp:
                self._metrics.detector = self._detector()
        self._metrics.observe(texts)


def _take_lines(unread: bytearray, *, last: bool) -> Iterator[bytes]:
    end = len(unread) if last else unread.rfind(b"\n") + 1
    lines = bytes(unread[:end]).split(b"\n")
    del unread[:end]
    return filter(None, lines)
