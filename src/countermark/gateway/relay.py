"""Passes on the upstream's own reply: as it is, or with a key for finished text applied to it."""

from collections import defaultdict
from collections.abc import Callable
from contextlib import aclosing

from countermark.editing.live import LiveText
from countermark.engines.replies import choices_of, set_text, text_of
from countermark.gateway.protocol import Chunks, Json, Request, label
from countermark.gateway.upstream import Upstream, broken


def calls_tool(choice: Json) -> bool:
    said = choice.get("delta") or choice.get("message") or {}
    return bool(said.get("tool_calls") or said.get("function_call"))


def _is_last(choice: Json, request: Request) -> bool:
    return bool(choice.get("finish_reason") or not request.options.stream)


async def own_reply(upstream: Upstream, request: Request) -> Chunks:
    """The upstream's reply. A stream that ends before each of its choices has is an error."""
    url = upstream.api + request.path
    if not request.options.stream:
        if not choices_of(body := await upstream.call(url, request.body)):
            raise broken("sent a reply with no choices")
        yield body
        return
    finished: dict[int, bool] = {}
    async with aclosing(upstream.events(url, request.body)) as chunks:
        async for chunk in chunks:
            for index, choice in choices_of(chunk):
                finished[index] = finished.get(index) or _is_last(choice, request)
            yield chunk
    if not finished or not all(finished.values()):
        raise broken("closed the connection before its reply was complete")


async def labelled(chunks: Chunks, request: Request, reason: str) -> Chunks:
    """The chunks unchanged, except that each finished choice says why it has no mark."""
    async with aclosing(chunks):
        async for chunk in chunks:
            for _, choice in choices_of(chunk):
                if _is_last(choice, request):
                    choice["countermark"] = label(reason)
            yield chunk


async def edited(chunks: Chunks, request: Request, new_text: Callable[[], LiveText]) -> Chunks:
    """The chunks with their content marked. Tool calls and all other fields are left alone."""
    texts: dict[int, LiveText] = defaultdict(new_text)
    called = set()
    async with aclosing(chunks):
        async for chunk in chunks:
            for index, choice in choices_of(chunk):
                text, plain = texts[index], text_of(choice)
                if calls_tool(choice):
                    called.add(index)
                if _is_last(choice, request):
                    marked = text.close(plain)
                    reason = "tool_call" if index in called else "too_short"
                    choice["countermark"] = label(None if text.is_marked else reason)
                else:
                    marked = text.add(plain)
                if plain or marked:
                    set_text(choice, marked)
            yield chunk
