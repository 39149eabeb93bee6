"""Decides how each request is marked, and what happens to one that cannot be."""

import asyncio
from collections.abc import Iterable
from contextlib import aclosing
from functools import partial

import numpy as np

from countermark.editing.live import LiveText
from countermark.engines.logits import choose_among
from countermark.engines.replies import ReplyTexts, choices_of
from countermark.errors import CountermarkError, KeyringError, ModelError
from countermark.gateway.drafts import Drafter
from countermark.gateway.llama_server import LlamaServer, usable_slots
from countermark.gateway.ollama import Ollama
from countermark.gateway.protocol import NOT_PROSE, ApiError, Chunks, Json, Request, UnmarkableError
from countermark.gateway.relay import calls_tool, edited, labelled, own_reply
from countermark.gateway.settings import Settings
from countermark.gateway.upstream import Upstream
from countermark.gateway.writer import marked_reply
from countermark.keys.keyring import Keyring
from countermark.keys.profile import Profile
from countermark.schemes.interfaces import Goal, Marker
from countermark.schemes.payload import Payload

# How often marked prose is written again because it named a tool.
TRIES_BESIDE_TOOLS = 2


async def find_drafter(upstream: Upstream, profile: Profile, slots: int | None) -> Drafter:
    """Find out which server the upstream is."""
    for path in ("/props", "/api/version"):
        try:
            answer = await upstream.call(upstream.root + path)
            if "default_generation_settings" in answer:
                slots = await usable_slots(upstream, answer, slots)
                return LlamaServer(upstream, profile, slots, answer)
        except ApiError as error:
            if error.status < 500:
                continue
            raise ModelError(f"cannot use {upstream.root}: {error.error['message']}") from None
        if "version" in answer:
            return Ollama(upstream, profile, slots)
    raise ModelError(
        f"key {profile.name!r} marks tokens, and {upstream.root} is neither llama-server nor "
        "Ollama: use a key for finished text, such as one of keygen --scheme unispach"
    )


async def _chained(first: Iterable[Json], rest: Chunks) -> Chunks:
    async with aclosing(rest):
        for chunk in first:
            yield chunk
        async for chunk in rest:
            yield chunk


def _names_any(chunks: Iterable[Json], names: Iterable[str]) -> bool:
    texts = ReplyTexts()
    for chunk in chunks:
        texts.add(chunk)
    return any(name in text for text in texts for name in names)


class Marking:
    """The gateway's key and policy. Each request reads the key, so retiring it acts at once."""

    def __init__(self, settings: Settings, keyring: Keyring) -> None:
        self.settings, self.upstream, self._keyring = settings, Upstream(settings), keyring
        self.profile, self.keys_searched = keyring[settings.key], len(keyring)
        self.drafter: Drafter | None = None
        if settings.recipients:
            self.profile.add_recipients([])
        # A trial refuses what would fail at every request, and loads the kernels.
        if self.profile.scheme.needs_model:
            tokens = np.arange(8)
            choose_among(self._marker(self.profile, None), tokens, tokens, np.ones(8), np.uint64(0))
        elif settings.within is not None:
            raise CountermarkError("--within steers tokens, and this key marks finished text")
        else:
            LiveText(self.profile, None).close("A few words, to start with.")

    async def start(self) -> None:
        if self.profile.scheme.needs_model:
            self.drafter = await find_drafter(self.upstream, self.profile, self.settings.parallel)

    async def reply(self, request: Request, recipient: str | None) -> Chunks:
        profile, payload = await asyncio.to_thread(self._key_for, recipient)
        begun = False
        try:
            request.check_is_prose()
            async with aclosing(self._marked(request, profile, payload)) as chunks:
                async for chunk in chunks:
                    begun = True
                    yield chunk
        except UnmarkableError as error:
            if begun or self._refuses(error.reason):
                raise
            own = labelled(own_reply(self.upstream, request), request, error.reason)
            async with aclosing(own):
                async for chunk in own:
                    yield chunk

    def _key_for(self, recipient: str | None) -> tuple[Profile, Payload | None]:
        profile = self._keyring[self.settings.key]
        profile.check_can_mark()
        if profile.keys != self.profile.keys:
            raise KeyringError(f"key {profile.name!r} was replaced: restart the gateway")
        return profile, profile.chosen_payload(None, recipient)

    def _marker(self, profile: Profile, payload: Payload | None) -> Marker:
        return profile.marker(Goal(payload, self.settings.within, self.keys_searched))

    def _refuses(self, reason: str) -> bool:
        refuse = self.settings.refuse
        return refuse == "all" or (refuse == "prose" and reason not in NOT_PROSE)

    def _marked(self, request: Request, profile: Profile, payload: Payload | None) -> Chunks:
        if request.tool_names and self._refuses("tool_call"):
            raise UnmarkableError("tool_call")
        if not self.drafter:
            new_text = partial(LiveText, profile, payload)
            return edited(own_reply(self.upstream, request), request, new_text)
        write = self._beside_tools if request.tool_names else marked_reply
        return write(self.drafter, request, self._marker(profile, payload))

    async def _beside_tools(self, drafter: Drafter, request: Request, marker: Marker) -> Chunks:
        """The upstream's own reply if it calls a tool, and otherwise marked prose in its place.

        Only the server knows a model's syntax for a call. But a call names its tool, so marked text
        that names none is safe to send as prose. Calls are as frequent as without the gateway.
        """
        seen, reason, names = [], "tool_named", request.tool_names
        async with aclosing(own_reply(self.upstream, request)) as own:
            async for chunk in own:
                seen.append(chunk)
                if any(calls_tool(choice) for _, choice in choices_of(chunk)):
                    reason = "tool_call"
                    break
            worth_trying = reason != "tool_call" and not _names_any(seen, names)
            for _ in range(TRIES_BESIDE_TOOLS * worth_trying):
                try:
                    marked = [chunk async for chunk in marked_reply(drafter, request, marker)]
                except UnmarkableError as error:
                    reason = error.reason
                    break
                if not _names_any(marked, names):
                    for chunk in marked:
                        yield chunk
                    return
            if self._refuses(reason):
                raise UnmarkableError(reason)
            async with aclosing(labelled(_chained(seen, own), request, reason)) as chunks:
                async for chunk in chunks:
                    yield chunk
