"""An ordinary caller is told `marked` only for what took the whole, secret key to write."""

import json
from dataclasses import replace

import pytest
import toy
from samples import foreign

from countermark import Detector, detect
from countermark.service.forgery import ForgeryCheck
from countermark.service.jobs import DetectText
from countermark.service.receipts import verify
from countermark.service.settings import Settings
from countermark.service.worker import Worker

KEY = toy.profile("gumbel", 1).with_payload_bits(8)
GUESSABLE = foreign.profile("vllm-gumbel", 42)
LAYERED = ["gumbel", "nested", "gumbel-3-layers", "nested-3-layers"]


def forger(key):
    """What the holder of an outer-only export can write with."""
    return replace(key, keys=(key.keys[0], *(bytes([n]) * 32 for n in range(1, len(key.keys)))))


def guessed(length):
    return toy.tokenizer().decode(foreign.tokens(GUESSABLE, length))


def passed(keys, texts):
    """For each text that is found, whether it passes."""
    check, results = ForgeryCheck(keys, 3.17e-5), Detector(keys).detect_many(texts)
    return [check.passes(text, it) for text, it in zip(texts, results, strict=True) if it.marked]


@pytest.fixture
def worker(keyring):
    def start(*keys):
        for key in keys:
            keyring.add(key)
        return Worker(Settings(keyring.folder, keyring.folder / "service"))

    return start


def test_no_path_signs_a_forgery_and_none_shows_that_it_saw_one(service):
    token, public_key = service.token("ordinary"), service.ask("/v1/public-key").content

    def answers(text):
        batch = {"texts": [service.marked, text], "receipt": True}
        genuine, other = service.ask("/v1/detect/batch", token, json=batch).json()["results"]
        assert genuine["verdict"] == genuine["receipt"]["verdict"] == "marked"
        alone = service.ask("/v1/detect", token, json={"text": text, "receipt": True})
        file = service.ask("/v1/detect/document?format=txt&receipt=true", token, content=text)
        for answer in (other, alone.json(), file.json()):
            verify(json.dumps(answer["receipt"]), public_key, text.encode())
            answer["receipt"] |= dict.fromkeys(["content_sha256", "time", "signature"])
            yield answer

    forged = toy.text(forger(KEY), payload="2a")
    assert list(answers(forged)) == list(answers(service.plain))
    seen = service.ask("/v1/detect", service.trusted, json={"text": forged}).json()
    assert seen["verdict"] == "marked" and seen["inner_missing"]
    counted = f'countermark_withheld_total{{caller="{token.partition(".")[0]}"}} 3.0'
    assert counted in service.ask("/metrics", service.trusted).text


@pytest.mark.parametrize("variant", LAYERED)
def test_short_genuine_texts_pass(variant):
    key = toy.profile(variant)
    results = passed([key], toy.texts(key, 30, rows=100))
    assert len(results) > 85 and sum(results) >= 0.92 * len(results)


@pytest.mark.parametrize("variant", LAYERED)
def test_forgeries_too_faint_to_be_called_inner_missing_fail_too(variant):
    key = toy.profile(variant)
    texts = toy.texts(forger(key), 60, rows=300, spread=4.0)
    results = passed([key], texts)
    assert len(results) > 100 and sum(results) <= 0.02 * len(texts)


def test_the_luckiest_of_many_forged_passages_does_not_pass():
    forged = toy.texts(forger(KEY), 20, rows=400)
    plain = toy.texts(None, 60, rows=400, seed=1)
    pairs = [one + other for one, other in zip(forged, plain, strict=True)]
    assert passed([KEY], ["".join(pairs[start::2]) for start in range(2)]) == [False] * 2


@pytest.mark.parametrize("gap", [0, 300])
@pytest.mark.parametrize("payload", [None, "2a"])
def test_a_stronger_forgery_does_not_hide_a_genuine_passage(gap, payload):
    forged = toy.text(forger(KEY), 400, payload=payload) + toy.text(None, gap, seed=1)
    assert passed([KEY], [forged, forged + toy.text(KEY, 80, seed=2)]) == [False, True]


@pytest.mark.parametrize(
    ("variant", "length", "payload"),
    [
        ("gumbel", 40, None),
        ("gumbel", 60, "2a"),
        ("gumbel-3-layers", 40, None),
        ("nested", 100, None),
    ],
)
def test_a_long_forgery_does_not_swallow_a_short_genuine_text(variant, length, payload):
    key = toy.profile(variant).with_payload_bits(8) if payload else toy.profile(variant)
    options = {"rows": 10, "spread": 2.0, "payload": payload}
    forged = toy.texts(forger(key), 1000, seed=5, **options)
    genuine = toy.texts(key, length, seed=4, **options)
    assert passed([key], forged) == [False] * 10
    assert passed([key], list(map(str.__add__, forged, genuine))) == [True] * 10


def test_a_guessable_key_neither_counts_nor_hides_nor_backs_another(worker):
    texts = [guessed(300) + it for it in ("", toy.text(forger(KEY), 60), toy.text(KEY, 40))]
    started = worker(KEY, GUESSABLE)
    rows = started.work(list(map(DetectText, texts)))
    assert [row["key"] for row in rows] == [GUESSABLE.name] * 3
    assert [row["verdict"] for row in rows] == ["not_found", "not_found", "marked"]
    assert started.keys.unforgeable_schemes == ("gumbel",)


@pytest.mark.parametrize("key", [KEY.outer_only(), GUESSABLE, toy.profile("duwak")])
def test_keys_that_can_rule_out_no_forgery_answer_trusted_callers_alone(worker, key):
    text = guessed(100) + toy.text(KEY) + toy.text(toy.profile("duwak"))
    started = worker(key)
    refused, answered = started.work([DetectText(text), DetectText(text, trusted=True)])
    assert refused.status == 403 and answered["verdict"] == "marked"
    assert key.name in started.keys.forgeable[0]


def test_an_outer_only_export_counts_for_nothing_beside_a_whole_key():
    other = toy.profile("kgw")
    assert passed([KEY.outer_only(), other], [toy.text(KEY), toy.text(other)]) == [False, True]


def test_a_sealed_scheme_needs_its_seal():
    key = toy.profile("hllmw")
    green = toy.text(key, 300)
    sealed = key.scheme.seal(key.keys[-1], green, key.model_fingerprint)
    assert detect(green, key).marked and passed([key], [green, sealed]) == [False, True]
