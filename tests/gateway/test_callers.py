"""Who may call the gateway, whom a reply names, and what the operator sees."""

from concurrent.futures import ThreadPoolExecutor

import httpx
import openai
import pytest
import stand_in
from running import serving

from countermark import detect

ASK = {"model": "toy", "messages": [{"role": "user", "content": "so"}], "max_tokens": 110}


def post(client, **options):
    return httpx.post(f"{client.base_url}chat/completions", **options)


def test_the_command_serves_and_logs_no_text(upstream, keyring, monkeypatch):
    monkeypatch.setenv("COUNTERMARK_API_KEY", stand_in.API_KEY)
    keyring.add(stand_in.profile())
    options = "chat", "--upstream", f"{upstream.url}/llama"
    with serving(keyring.folder, *options, command="gateway") as (url, _, log):
        client = openai.OpenAI(base_url=url, api_key="unused", max_retries=0)
        text = client.chat.completions.create(**ASK).choices[0].message.content
        with pytest.raises(openai.InternalServerError):
            client.chat.completions.create(**ASK | {"model": "locked"})
    assert detect(text, keyring).marked
    assert len(log.read_text().splitlines()) == 2 and "sk-" not in log.read_text()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--upstream", "localhost:11434"], "such as http://"),
        (["--upstream", "http://me:hunter2@127.0.0.1"], "no password"),
        (["--upstream", "http://127.0.0.1", "--host", "0.0.0.0"], "need tokens"),
        (["--upstream", "http://127.0.0.1", "--within", "50"], "marks finished text"),
    ],
)
def test_bad_options_are_refused(cli, keyring, options, message):
    keyring.add(stand_in.profile("unispach"))
    result = cli("gateway", "chat", *options)
    assert result.status == 2 and message in result.err and "hunter2" not in result.err


def test_without_tokens_a_web_page_cannot_call(start):
    client = start("hosted", "unispach")
    assert post(client, json=ASK).status_code == 200
    assert [it.id for it in client.models.list()] == ["toy"]
    for headers in ({"Origin": "https://a.example"}, {"Host": "a.example"}, {"Forwarded": "for=a"}):
        assert post(client, json=ASK, headers=headers).status_code == 401


def test_with_tokens_each_caller_needs_a_role_and_has_a_rate(start, tokens):
    chat, ordinary = tokens.add("ann", "chat", rate=2), tokens.add("bo")
    client = start("hosted", "unispach")
    for token, error in (
        ("unused", openai.AuthenticationError),
        (ordinary, openai.PermissionDeniedError),
    ):
        with pytest.raises(error):
            client.with_options(api_key=token).chat.completions.create(**ASK)
    completions = client.with_options(api_key=chat).chat.completions
    assert completions.create(**ASK) and completions.create(**ASK)
    with pytest.raises(openai.RateLimitError, match="2 texts a minute"):
        completions.create(**ASK)


@pytest.mark.parametrize("setup", [("llama", "words"), ("hosted", "unispach")])
def test_each_reply_names_the_owner_of_its_token(start, tokens, keyring, setup):
    secrets = {name: tokens.add(name, "chat") for name in ("ann", "bo", "cy")}
    client = start(*setup, recipients=True)

    def named(name):
        completions = client.with_options(api_key=secrets[name]).chat.completions
        reply = completions.create(**ASK | {"max_tokens": 200}, user="bo")
        return detect(reply.choices[0].message.content, keyring).recipient

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(named, secrets)) == list(secrets)


def test_only_a_trusted_caller_names_a_recipient(start, tokens, keyring, upstream):
    ann, front = tokens.add("ann", "chat"), tokens.add("front", "trusted")
    client = start("hosted", "unispach", recipients=True)

    def ask(token, name):
        body = ASK | {"vllm_xargs": {"countermark_recipient": "bo", "other": 1}}
        headers = {"Authorization": f"Bearer {token}", "X-Countermark-For": name}
        return post(client, json=body, headers=headers)

    assert [ask(ann, "bo").status_code, ask(front, "%0a").status_code] == [403, 400]
    for spelled in ("Zo%C3%AB", "Zoë".encode()):
        text = ask(front, spelled).json()["choices"][0]["message"]["content"]
        assert detect(text, keyring).recipient == "Zoë"
    assert upstream.requests[-1][1]["vllm_xargs"] == {"other": 1}


@pytest.mark.parametrize(
    "body",
    [b"", b"[]", b"\xff", b"[" * 5000, b"{}", b'{"messages": 3}', b'{"messages": [], "n": 0}'],
)
def test_a_malformed_request_gets_a_400(start, body):
    response = post(start("hosted", "unispach"), content=body)
    assert (response.status_code, response.json()["error"]["type"]) == (
        400,
        "invalid_request_error",
    )


def test_too_large_a_request_gets_a_413(start):
    client = start("hosted", "unispach", max_bytes=100)
    assert post(client, content=iter([b" " * 80] * 2)).status_code == 413


def test_a_retired_key_stops_the_replies(start, keyring):
    client = start("hosted", "unispach")
    keyring.retire("chat")
    with pytest.raises(openai.InternalServerError, match="cannot use its key"):
        client.chat.completions.create(**ASK)


def test_metrics_give_the_share_detectable_by_length(start):
    client = start("llama")
    for options in ({}, {"max_tokens": 3}, {"temperature": 0}):
        client.chat.completions.create(**ASK | options)
    page = httpx.get(str(client.base_url.join("/metrics"))).text
    for line in (
        'replies_total{characters="0-249"} 1',
        'replies_detectable_total{characters="0-249"} 0',
        'replies_total{characters="500-999"} 2',
        'replies_detectable_total{characters="500-999"} 1',
        'gateway_replies_total{caller="(local)",outcome="marked",reason=""} 2',
        'gateway_replies_total{caller="(local)",outcome="unmarked",reason="greedy"} 1',
    ):
        assert f"countermark_{line}.0\n" in page
