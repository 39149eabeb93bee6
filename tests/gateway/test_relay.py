"""Replies that the upstream writes: marked as finished text, passed on, or ended by an error."""

import logging

import openai
import pytest
import stand_in
import toy
from hypothesis import given, settings
from hypothesis import strategies as st
from stand_in import ARGUMENTS, PROSE

from countermark import detect, mark
from countermark.editing.live import LiveText
from countermark.errors import CountermarkError, ModelError
from countermark.schemes.format.homoglyph import restore
from countermark.schemes.payload import Payload

ASK = [{"role": "user", "content": "so"}]
TOOLS = [{"type": "function", "function": {"name": "weather", "parameters": {"type": "object"}}}]
SETUPS = [("llama", "words"), ("ollama", "words"), ("hosted", "unispach")]
everywhere = pytest.mark.parametrize("setup", SETUPS, ids=lambda setup: setup[0])


@pytest.mark.parametrize("variant", ["invisible", "unispach", "whitesteg", "homoglyph"])
def test_a_hosted_stream_gets_the_mark_that_the_whole_text_would(start, keyring, variant):
    client = start("hosted", variant)
    chunks = list(client.chat.completions.create(model="toy", messages=ASK, stream=True))
    parts = [it.choices[0].delta.content or "" for it in chunks[:-1]]
    assert "".join(parts) == mark(keyring["chat"], PROSE)
    assert chunks[-2].choices[0].countermark["marked"] and chunks[-1].usage.total_tokens == 7
    # Each of the stand-in's chunks has five characters.
    for count in range(len(parts)):
        assert len(PROSE[: 5 * count].split()) - len("".join(parts[: count + 1]).split()) <= 13
    assert client.completions.create(model="toy", prompt="so").choices[0].text == "".join(parts)


MIXED = (
    f"{PROSE[:300]}\n=====\n\n```py\nx = 'a b c d'\n```\n\n{PROSE} 世界。\n\n- one item\n"
    + "a, " * 20
)


@settings(max_examples=15)
@given(st.lists(st.integers(0, len(MIXED)), max_size=60))
def test_live_text_loses_nothing_wherever_it_is_cut(cuts):
    key, edges = toy.profile("homoglyph"), sorted(cuts)
    live = LiveText(key, Payload.parse("c0de"))
    parts = [live.add(MIXED[a:b]) for a, b in zip([0, *edges], [*edges, None], strict=True)]
    text = "".join(parts) + live.close()
    assert restore(text) == MIXED and "x = 'a b c d'" in text
    assert live.is_marked and detect(text, key).payload == "c0de"


def test_a_copied_mark_does_not_name_another_recipient():
    key = toy.profile("unispach")
    live = LiveText(key, Payload.parse("bb"))
    text = live.close(f"{PROSE}\n\n```\n{mark(key, PROSE, payload='aa')}\n```")
    assert text.endswith(f"```\n{PROSE}\n```") and detect(text, key).payload == "bb"


@pytest.mark.parametrize("text", ["Yes, it is so.", "import os\n" + "x = a if b else c\n" * 40])
def test_short_text_and_code_are_not_passed_off_as_marked(start, text):
    client, messages = start("hosted", "unispach"), [{"role": "user", "content": text}]
    chunks = list(client.chat.completions.create(model="echo", messages=messages, stream=True))[:-1]
    assert "".join(it.choices[0].delta.content or "" for it in chunks) == text
    assert chunks[-1].choices[0].countermark == {"marked": False, "reason": "too_short"}


@everywhere
def test_tool_calls_and_json_are_undamaged(start, setup):
    completions = start(*setup, refuse="prose").chat.completions
    with completions.stream(model="calls", messages=ASK, tools=TOOLS) as stream:
        gathered = stream.get_final_completion()
    for reply in (gathered, completions.create(model="calls", messages=ASK, tools=TOOLS)):
        [choice] = reply.choices
        [call] = choice.message.tool_calls
        assert (call.id, call.function.name, call.function.arguments) == (
            "call_1",
            "weather",
            ARGUMENTS,
        )
        assert choice.finish_reason == "tool_calls"
    assert choice.countermark == {"marked": False, "reason": "tool_call"}
    as_json = {"model": "toy", "messages": ASK, "response_format": {"type": "json_object"}}
    assert completions.create(**as_json).choices[0].message.content == ARGUMENTS
    strict = start(*setup, refuse="all").chat.completions
    for request in (as_json, {"model": "calls", "messages": ASK, "tools": TOOLS}):
        with pytest.raises(openai.BadRequestError, match="only marked replies"):
            strict.create(**request)


@everywhere
@pytest.mark.parametrize("stream", [False, True])
def test_the_upstreams_errors_keep_their_status_and_lose_its_key(start, setup, stream):
    client = start(*setup)

    def error_of(model):
        with pytest.raises(openai.APIStatusError) as caught:
            client.chat.completions.create(model=model, messages=ASK, stream=stream)
        assert "sk-" not in caught.value.response.text
        return caught.value

    assert isinstance(missing := error_of("missing"), openai.NotFoundError)
    assert missing.body["message"] == "no such model"
    assert isinstance(busy := error_of("busy"), openai.RateLimitError)
    assert (busy.code, busy.response.headers["Retry-After"]) == ("rate_limit", "7")
    assert error_of("locked").code == "upstream_unauthorized"
    assert error_of("babbles").status_code == 502


@everywhere
@pytest.mark.parametrize(("model", "message"), [("dies", "closed the"), ("stalls", "nothing for")])
def test_an_upstream_that_fails_midway_gives_an_error(start, caplog, setup, model, message):
    client, parts = start(*setup, timeout=0.5), []
    with pytest.raises(openai.APIError, match=message):
        for chunk in client.chat.completions.create(model=model, messages=ASK, stream=True):
            parts.append(chunk.choices[0].delta.content or "")
    [logged] = [it.getMessage() for it in caplog.records if it.levelno >= logging.WARNING]
    assert message in logged and "".join(parts).strip()
    assert client.chat.completions.create(model="brief", messages=ASK).choices


def test_a_stream_that_ends_early_is_an_error(start):
    completions = start("hosted", "unispach").chat.completions
    with pytest.raises(openai.APIError, match="before its reply was complete"):
        list(completions.create(model="trails off", messages=ASK, stream=True))


def test_a_key_that_does_not_suit_the_upstream_is_refused_at_the_start(start):
    with pytest.raises(ModelError, match="neither llama-server nor Ollama"):
        start("hosted", "words")
    with pytest.raises(CountermarkError, match="needs the whole text"):
        LiveText(stand_in.profile("homoglyph", code="positional"), None)
