"""Replies that the gateway writes a token at a time, as the official client sees them."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np
import openai
import pytest
import stand_in
import toy
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import chisquare

from countermark import detect
from countermark.engines.logits import choose_among
from countermark.gateway.drafts import DraftLength
from countermark.gateway.ollama import sampled_weights
from countermark.gateway.reply_text import ReplyText
from countermark.schemes.interfaces import Goal

ASK = [{"role": "system", "content": "yes"}, {"role": "user", "content": "no"}]
TOOLS = [{"type": "function", "function": {"name": "weather", "parameters": {"type": "object"}}}]
both = pytest.mark.parametrize("kind", ["llama", "ollama"])


def chat(client, model="toy", **options):
    return client.chat.completions.create(model=model, messages=ASK, **options)


def streamed(chunks):
    return "".join(it.choices[0].delta.content or "" for it in chunks if it.choices)


@both
@pytest.mark.parametrize("variant", ["words", "gumbel", "kgw"])
def test_the_same_key_finds_the_reply(start, keyring, kind, variant):
    reply = chat(start(kind, variant), max_tokens=150)
    [choice] = reply.choices
    assert detect(choice.message.content, keyring).marked
    assert (choice.finish_reason, choice.countermark) == (
        "length",
        {"marked": True, "reason": None},
    )
    assert (reply.usage.prompt_tokens, reply.usage.completion_tokens) == (3, 150)
    assert len(choice.message.content.split()) == 150


@both
def test_a_stream_is_the_same_reply_with_usage_at_its_end(start, kind):
    client, options = start(kind), {"model": "brief", "seed": 5}
    whole = chat(client, **options)
    chunks = list(chat(client, **options, stream=True, stream_options={"include_usage": True}))
    assert streamed(chunks) == whole.choices[0].message.content
    assert chunks[0].choices[0].delta.role == "assistant"
    assert chunks[-2].choices[0].finish_reason == whole.choices[0].finish_reason == "stop"
    # Nine words, and the end token.
    assert chunks[-1].usage == whole.usage and whole.usage.completion_tokens == 10
    assert streamed(chat(client, "brief", seed=6, stream=True)) != streamed(chunks)


@both
def test_completions_end_at_a_stop_string_that_spans_tokens(start, kind):
    client = start(kind)
    options = {"model": "toy", "prompt": " yes", "seed": 1, "max_tokens": 20}
    text = client.completions.create(**options).choices[0].text
    stop = text[40:47]
    chunks = list(client.completions.create(**options, stop=stop, stream=True))
    assert "".join(it.choices[0].text for it in chunks) == text[: text.index(stop)]
    assert chunks[-1].choices[0].finish_reason == "stop"


@both
def test_a_full_context_ends_the_reply(start, kind, monkeypatch):
    monkeypatch.setattr(stand_in, "CONTEXT", 20)
    client = start(kind)
    assert chat(client).choices[0].finish_reason == "length"
    with pytest.raises(openai.BadRequestError):
        client.completions.create(model="toy", prompt=" yes" * 20)


@both
def test_each_token_keeps_the_servers_probability(start, kind, monkeypatch):
    """Over keys, so each reply gets its own. Unlisted tokens and split characters count too."""

    def rekeyed(marker, history, tokens, weights, seed, prompt):
        own = cached_marker(int(seed))
        return choose_among(own, history, tokens, weights, seed, prompt)

    cached_marker = cache(lambda secret: stand_in.profile(secret=secret).marker(Goal()))
    monkeypatch.setattr("countermark.gateway.writer.choose_among", rekeyed)
    reply = chat(start(kind), "flat", temperature=0.7, max_tokens=100, n=12, seed=0)
    texts = [choice.message.content for choice in reply.choices]
    assert len(set(texts)) == 12 and "\ufffd" not in "".join(texts)
    _, expected = stand_in.distributions("flat", b"", 0.7)
    possible = np.flatnonzero(expected)
    written = Counter("".join(texts).replace("é", " é").split())
    words = ["é" if it == stand_in.LEAD else stand_in.SPELLED[it].decode()[1:] for it in possible]
    counts = np.array([written.pop(word, 0) for word in words])
    assert not written
    assert chisquare(counts, expected[possible] * counts.sum()).pvalue > 1e-3


@given(st.integers(0, 999), st.sampled_from([0.3, 1, 1.6]), st.floats(0.1, 1), st.integers(0, 60))
def test_every_candidate_survives_both_of_ollamas_samplers(seed, temperature, top_p, top_k):
    own = np.sort(stand_in.softmax(2 * np.random.default_rng(seed).standard_normal(100)))[::-1]
    settings = {"temperature": temperature, "top_p": top_p, "top_k": top_k, "min_p": 0.01}
    weights = sampled_weights(np.log(own[:20]), settings)
    assert weights[0] > 0
    for truncated_at in (1, temperature):
        left = stand_in.softmax(np.log(own[: top_k or None]) / truncated_at)
        kept = ((left.cumsum() - left < top_p) & (left >= 0.01 * left[0])).sum()
        assert not weights[kept:].any()
    ratios = weights[weights > 0] / own[:20][weights > 0] ** (1 / temperature)
    assert np.allclose(ratios, ratios[0])


@both
def test_steering_marks_a_greedy_request(start, keyring, kind):
    reply = chat(start(kind, "gumbel", within=100), temperature=0, max_tokens=120)
    assert detect(reply.choices[0].message.content, keyring).marked


@both
@pytest.mark.parametrize(
    ("reason", "options"),
    [
        ("greedy", {"temperature": 0}),
        ("option", {"logprobs": True}),
        ("model", {"model": "foreign"}),
    ],
)
def test_what_cannot_be_marked_is_labelled_or_refused(start, kind, reason, options):
    [choice] = chat(start(kind), **options).choices
    assert choice.message.content == stand_in.PROSE
    assert choice.countermark == {"marked": False, "reason": reason}
    with pytest.raises(openai.BadRequestError) as refusal:
        chat(start(kind, refuse="prose"), **options, stream=True)
    assert refusal.value.code == "unmarkable"


@pytest.mark.parametrize("stream", [False, True])
def test_a_reply_in_which_the_key_had_no_choice_is_not_called_marked(start, monkeypatch, stream):
    # As when the server's sampler leaves one token at each step.
    monkeypatch.setattr(stand_in, "_top", lambda probabilities, _: [int(probabilities.argmax())])
    reply = chat(start("llama"), max_tokens=20, stream=stream)
    [choice] = (list(reply)[-1] if stream else reply).choices
    assert choice.countermark == {"marked": False, "reason": "too_short"}


@both
def test_prose_is_marked_though_tools_are_offered(start, keyring, kind):
    client = start(kind, refuse="prose")
    assert detect(streamed(chat(client, tools=TOOLS, max_tokens=80, stream=True)), keyring).marked


def test_a_greedy_request_with_tools_is_answered_only_once(start, upstream):
    [choice] = chat(start("llama"), tools=TOOLS, temperature=0).choices
    assert choice.countermark["reason"] == "greedy"
    assert sum(path.endswith("/chat/completions") for path, _ in upstream.requests) == 1


def test_marked_text_that_might_be_a_call_is_not_sent(start):
    # The flat model soon writes this word.
    tools = [{"type": "function", "function": {"name": f" {toy.LATIN[0]}"}}]
    [choice] = chat(start("llama"), "flat", tools=tools, max_tokens=150, seed=0).choices
    assert (choice.message.content, choice.countermark["reason"]) == (stand_in.PROSE, "tool_named")


@pytest.mark.parametrize(("keeps_idle_slots", "at_once"), [(True, 2), (False, 1)])
def test_no_reply_drives_another_out_of_the_cache(start, upstream, keeps_idle_slots, at_once):
    upstream.keeps_idle_slots = keeps_idle_slots
    client = start("llama")
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda seed: chat(client, "slow", max_tokens=10, seed=seed), range(6)))
    assert upstream.most_at_once == at_once


def test_a_caller_who_leaves_frees_the_server(start, upstream):
    client = start("llama", parallel=1)
    with chat(client, "slow", stream=True) as chunks:
        next(chunks)
    assert chat(client, max_tokens=1).choices
    assert sum(body.get("model") == "slow" for _, body in upstream.requests) < 50


@pytest.mark.parametrize(("round_trip", "length"), [(0.001, 1), (0.05, 3), (1.0, 8)])
def test_drafts_grow_with_the_round_trip(round_trip, length):
    chooser = DraftLength()
    for step in range(1000):
        chooser.note_cost(round_trip + 0.02, 0.02, 2)
        chooser.note_step(agreed=step % 5 in (0, 2, 3))
    costs = [(round_trip + 0.01 * k) / sum(0.6**i for i in range(k)) for k in range(1, 17)]
    assert chooser.best() == 1 + np.argmin(costs) == length


@given(st.lists(st.integers(0, 60)))
@pytest.mark.parametrize(
    ("prompt", "text", "reasoning", "content"),
    [
        ("", "\n<think>a < b</think>\n\nSo it is. END more", "a < b", "So it is. "),
        ("<think>\n", "a</think> So <think> EN", "a", "So <think> EN"),
        ("", " <thin", "", " <thin"),
        ("", "<think>cut </thi", "cut </thi", ""),
    ],
)
def test_reasoning_and_stops_do_not_depend_on_the_tokens(prompt, text, reasoning, content, cuts):
    reply, deltas, edges = ReplyText(0, ["END"], "reasoning", prompt), [], sorted(cuts)
    for start, end in zip([0, *edges], [*edges, None], strict=True):
        deltas += [] if reply.stopped else reply.add(text[start:end])
    deltas += reply.close()
    for field, expected in (("reasoning", reasoning), ("content", content)):
        assert "".join(it.text for it in deltas if it.field == field) == expected
