"""The engine-neutral call, and the middleware that counts detectable replies."""

import json

import numpy as np
import pytest
import toy
from prometheus_client import CollectorRegistry
from starlette.applications import Starlette
from starlette.responses import JSONResponse, StreamingResponse
from starlette.routing import Route
from starlette.testclient import TestClient

from countermark import CountermarkError, LogitsMarker, detect
from countermark.engines.vllm_metrics import Detectable

WIDTH = len(toy.LATIN) + 3


def logits(rng, rows):
    values = 2 * rng.standard_normal((rows, WIDTH), np.float32)
    values[:, : toy.PARAGRAPH + 1] = -np.inf
    return values


@pytest.mark.parametrize("variant", ["words", "gumbel", "kgw", "kth"])
def test_rows_of_different_lengths_are_marked_in_place(variant):
    key, rng = toy.profile(variant), np.random.default_rng(0)
    mark, histories = LogitsMarker(key), [[], [5, 6, 7], []]
    for _ in range(150):
        values = logits(rng, 3)
        chosen = mark(values, histories, seeds=[1, 2, 2**64 - 1], temperature=0.8, top_k=40)
        assert (np.isfinite(values).sum(axis=1) == 1).all() and (values.argmax(1) == chosen).all()
        for history, token in zip(histories, chosen.tolist(), strict=True):
            history.append(token)
    assert all(detect(key.tokenizer.decode(it), key).marked for it in histories)


@pytest.mark.parametrize(
    ("settings", "kept"),
    [({}, 5), ({"top_k": 2}, 2), ({"top_p": 0.75}, 3), ({"min_p": 0.2, "temperature": 0.5}, 3)],
)
def test_temperature_and_truncation_come_before_the_mark(settings, kept):
    probabilities = np.array([0.4, 0.3, 0.2, 0.06, 0.04])
    values = np.full((3000, WIDTH), -np.inf, np.float32)
    values[:, 10:15] = np.log(probabilities)
    histories = np.random.default_rng(0).integers(3, WIDTH, (len(values), 3))
    chosen = LogitsMarker(toy.profile())(values, histories, seeds=range(len(values)), **settings)
    expected = probabilities[:kept] ** (1 / settings.get("temperature", 1))
    assert np.bincount(chosen - 10) / len(values) == pytest.approx(
        expected / sum(expected), abs=0.03
    )


def test_a_tensor_on_the_cpu_is_changed_in_place():
    import torch

    values = torch.zeros(1, WIDTH)
    [token] = LogitsMarker(toy.profile())(values, [[4, 5]], seeds=[0])
    assert values.isfinite().nonzero().tolist() == [[0, token]]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"logits": np.zeros((1, WIDTH))}, "float32"),
        ({"logits": [[0.0] * WIDTH]}, "float32"),
        ({"logits": np.full((1, WIDTH), np.nan, np.float32)}, "finite"),
        ({"histories": [[], []]}, "for each row"),
        ({"histories": [[-1]]}, "negative"),
        ({"temperature": 0}, "greedy"),
        ({"top_p": 2}, "top-p"),
    ],
)
def test_a_call_that_would_lose_the_mark_is_refused(change, message):
    call = {"logits": np.zeros((1, WIDTH), np.float32), "histories": [[]], "seeds": [0]} | change
    with pytest.raises(CountermarkError, match=message):
        LogitsMarker(toy.profile())(**call)


def test_the_middleware_counts_detectable_replies_by_length(keyring):
    first, second = keyring.add(toy.profile()), toy.profile("kgw")

    async def reply(request):
        text = (await request.json())["text"]
        if "chat" not in request.url.path:
            return JSONResponse({"choices": [{"index": 0, "text": text}]})
        events = ({"choices": [{"delta": {"content": letter}}]} for letter in text)
        stream = "".join(f"data: {json.dumps(it)}\n\n" for it in events) + "data: [DONE]\n\n"
        return StreamingResponse(stream[at : at + 999] for at in range(0, len(stream), 999))

    app, registry = (
        Starlette(routes=[Route("/{path:path}", reply, methods=["POST"])]),
        CollectorRegistry(),
    )
    app.add_middleware(Detectable, registry=registry)
    client = TestClient(app)
    client.post("/v1/chat/completions", json={"text": toy.text(first, 150)})
    client.post("/v1/completions", json={"text": toy.text(None, 150)})
    keyring.add(second)
    client.post("/v1/completions", json={"text": toy.text(second, 150)})
    names = "countermark_replies_total", "countermark_replies_detectable_total"
    assert [registry.get_sample_value(it, {"characters": "500-999"}) for it in names] == [3, 2]
