import pytest
from mock_endpoint import choices, failure, mock_endpoint

from countermark import CountermarkError
from countermark.models.conversation import without_reasoning
from countermark.models.endpoint import Endpoint


@pytest.fixture
def server():
    with mock_endpoint() as made:
        yield made


def ask(url, count=1, **options):
    return Endpoint(url, "m", **options).sample({"a": count}, max_tokens=5, temperature=0)["a"]


@pytest.mark.parametrize(("takes", "gives", "requests"), [(99, 99, 1), (99, 1, 20), (8, 99, 4)])
def test_copies_of_a_prompt_go_in_as_few_requests_as_a_server_allows(
    server, takes, gives, requests
):
    server.intercept = lambda it: (
        failure(400) if it.n > takes else choices(*[{"content": "A"}] * min(it.n, gives))
    )
    assert ask(server.url, 20) == ["A"] * 20
    assert sum(it.n <= takes for it in server.requests) == requests


def test_a_server_that_fails_on_several_choices_is_asked_for_one(server):
    server.intercept = lambda it: it.n > 1 and failure(500, retry_after_ms="1")
    assert ask(server.url, 20) == ["A"] * 20
    assert sum(it.n > 1 for it in server.requests) == 5
    server.intercept = lambda _: failure(500, retry_after_ms="1")
    with pytest.raises(CountermarkError, match=r"500.*try again later"):
        ask(server.url, 20)


def test_a_rejected_prompt_does_not_shrink_later_requests(server):
    server.intercept = lambda it: it.prompt == "bad" and failure(400)
    endpoint = Endpoint(server.url, "m")
    for prompt, reply in (("bad", ""), ("good", "GOOD")):
        assert endpoint.sample({prompt: 8}, max_tokens=1, temperature=1) == {prompt: [reply] * 8}
    assert server.requests[-1].n == 8


def test_a_rejection_gives_the_server_s_reason_and_no_secret(server, monkeypatch):
    monkeypatch.setenv("COUNTERMARK_API_KEY", "sk-sentinel-123456")
    reason = "No model m\n\x1b[2J for 'sk-sentinel-123456' or sk-sent***56. " + "x" * 999
    server.intercept = lambda _: failure(400, reason)
    with pytest.raises(CountermarkError, match=r"400 \(No model m \[2J for \[hidden\] or") as it:
        ask(server.url, 4)
    assert "sk-s" not in str(it.value) and len(str(it.value)) < 300
    server.intercept = lambda _: failure(401, "No user token-in-the-url or in-the-query")
    with pytest.raises(CountermarkError, match=r"No user \[hidden\] or \[hidden\]"):
        ask(server.url.replace("//", "//token-in-the-url@") + "?key=in-the-query")
    assert server.requests[-1].headers["Authorization"].startswith("Basic ")


@pytest.mark.parametrize("key", ["", "mine"])
def test_only_countermark_s_own_key_is_sent(server, monkeypatch, key):
    for name in ("API_KEY", "ADMIN_KEY", "ORG_ID", "PROJECT_ID"):
        monkeypatch.setenv(f"OPENAI_{name}", "ambient")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Key: ambient\nauthorization: ambient")
    monkeypatch.setenv("COUNTERMARK_API_KEY", key)
    ask(server.url + "/?api-version=7")
    [request] = server.requests
    assert "ambient" not in str(request.headers)
    assert request.headers["Authorization"] == ("Bearer mine" if key else None)
    assert request.path == "/v1/chat/completions?api-version=7"


@pytest.mark.parametrize(
    "fault",
    [
        *(failure(status, retry_after_ms="1") for status in (408, 409, 429, 503)),
        failure(429, retry_after="0.001"),
        failure(200, "The provider is overloaded", retry_after_ms="1"),
    ],
)
def test_passing_faults_are_retried(server, fault):
    server.intercept = lambda _: len(server.requests) < 5 and fault
    assert ask(server.url) == ["A"]
    server.intercept = lambda _: fault
    with pytest.raises(CountermarkError, match=f"{fault[1]['error']['message']}.*try again later"):
        ask(server.url)


def test_a_server_that_has_answered_is_waited_for_longer(server):
    server.intercept = lambda _: 1 < len(server.requests) < 12 and failure(429, retry_after_ms="1")
    endpoint = Endpoint(server.url, "m")
    assert [endpoint.ask([it], max_tokens=1, temperature=1) for it in "ab"] == [["A"], ["B"]]


def test_parameters_that_a_reasoning_model_rejects_are_replaced(server):
    def strict(request):
        if "max_tokens" in request.body:
            return failure(400, "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens'.")
        return "temperature" in request.body and failure(400, "Unsupported value: 'temperature'")

    server.intercept = strict
    assert ask(server.url, 2) == ["A", "A"]
    assert (server.requests[-1].body["max_completion_tokens"], len(server.requests)) == (5, 3)
    with pytest.raises(CountermarkError, match="temperature"):
        ask(server.url, extra={"temperature": 0.5})


def test_ollama_is_not_asked_to_continue_text(server):
    server.intercept = lambda _: (
        200,
        {"choices": [{"text": "It"}], "system_fingerprint": "fp_ollama"},
    )
    with pytest.raises(CountermarkError, match="chat template"):
        ask(server.url, chat=False)


@pytest.mark.parametrize("body", [None, [], {"choices": []}, choices({"content": 7})[1]])
def test_another_shape_is_an_error(server, body):
    server.intercept = lambda _: (200, body)
    with pytest.raises(CountermarkError, match="no chat completion"):
        ask(server.url)


@pytest.mark.parametrize("url", ["", "127.0.0.1/v1", "http://127.0.0.1:x/v1", "http://[/v1"])
def test_a_bad_url_is_refused(url):
    with pytest.raises(CountermarkError, match="must be a URL"):
        Endpoint(url, "m")


@pytest.mark.parametrize(
    ("reply", "answer"),
    [
        (" plain words", " plain words"),
        ("\n<think>a</think>\nb", "b"),
        ("[THINK]a[/THINK]b", "b"),
        ("opened in the prompt</think> b", "b"),
        ("<think>cut off", ""),
        ("The tag <think>a</think> is text here", "The tag <think>a</think> is text here"),
    ],
)
def test_reasoning_is_left_out(reply, answer):
    assert without_reasoning(reply) == answer
