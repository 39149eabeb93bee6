import random
from dataclasses import replace

import numpy as np
import pytest
import toy
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from scipy import stats

from countermark import CountermarkError, Detector, detect
from countermark.schemes import SCHEMES
from countermark.schemes.interfaces import Goal
from countermark.schemes.payload import Payload
from countermark.schemes.tokens.base import PayloadScheme
from countermark.schemes.tokens.search import Hypothesis, search_tokens

CARRIERS = [name for name, scheme in SCHEMES.items() if issubclass(scheme, PayloadScheme)]
KEY = toy.profile().with_payload_bits(32)


@pytest.mark.parametrize("scheme", CARRIERS)
@settings(max_examples=12, phases=[Phase.generate])
@given(st.from_regex("[0-9a-f]{2,16}", fullmatch=True))
def test_any_payload_comes_back_from_an_excerpt(scheme, payload):
    options, length = ({"delta": 6, "context": 2}, 1500) if scheme == "mpac" else ({}, 400)
    key = toy.profile(scheme, **options).with_payload_bits(4 * len(payload))
    found = detect(toy.text(key, length, payload=payload, spread=2)[333:], key)
    assert found.payload == payload and found.payload_error <= 1e-3


def test_the_length_is_part_of_the_payload():
    key = KEY.with_payload_bits(8).with_payload_bits(16)
    for payload in (None, "ff", "00ff", "000000ff"):
        found = detect(toy.text(key, payload=payload), key)
        assert (found.verdict, found.payload) == ("marked", payload)


def test_with_too_little_text_the_mark_is_reported_alone():
    found = [detect(text, KEY) for text in toy.texts(KEY, 45, rows=60, payload="deadbeef")]
    assert {one.payload for one in found} <= {None, "deadbeef"}
    assert sum(one.marked and one.payload is None for one in found) > 10


def test_a_list_of_issued_payloads_needs_less_text():
    issued = [f"{number:08x}" for number in range(1000)]
    texts = toy.texts(KEY, 35, rows=40, payload="0000002a")
    named = [
        [Detector(KEY, issued=listed).detect(text).payload for text in texts].count("0000002a")
        for listed in ((), issued)
    ]
    assert named[0] < 10 and named[1] > 30


def test_a_payload_missing_from_the_list_is_never_taken_for_a_listed_one():
    detector = Detector(KEY, issued=(f"{number:08x}" for number in range(50_000)))
    for length in (30, 200):
        found = {
            detector.detect(t).payload for t in toy.texts(KEY, length, rows=30, payload="f" * 8)
        }
        assert found <= {None, "f" * 8}
    assert found == {"f" * 8}


@pytest.mark.parametrize(("scheme", "bits", "length"), [("gumbel", 20, 30), ("mpac", 8, 60)])
def test_the_error_bound_holds_where_decoding_often_fails(scheme, bits, length):
    wrong, bounds = [], []
    for secret in range(30):
        key, payload = toy.profile(scheme, secret).with_payload_bits(bits), "a" * (bits // 4)
        for tokens in toy.sample(key, length, rows=30, seed=secret, spread=6, payload=payload):
            search = search_tokens(Hypothesis(key.keyed(bits)), tokens)
            guess, bound = search.payload(search.whole)
            wrong.append(guess.hex != payload)
            bounds.append(bound)
    assert 0.1 < np.mean(wrong) < 0.95
    for level in (0.9, 0.1, 0.01):
        assert np.mean(np.array(wrong) & (np.array(bounds) <= level)) <= level


def test_the_error_bound_holds_with_a_list_whether_or_not_it_is_complete():
    for first in (0, 1):
        wrong, bounds = [], []
        for secret in range(20):
            key = toy.profile("gumbel", secret).with_payload_bits(20)
            listed = key.keyed(20).code.messages(np.arange(first, 20_000, dtype=np.uint64))
            for tokens in toy.sample(key, 30, rows=25, seed=secret, spread=5, payload="00000"):
                search = search_tokens(Hypothesis(key.keyed(20), listed), tokens)
                guess, bound = search.payload(search.whole)
                wrong.append(guess.value != 0)
                bounds.append(bound)
        assert np.mean(wrong) > 0.1
        for level in (0.5, 0.05, 0.001):
            assert np.mean(np.array(wrong) & (np.array(bounds) <= level)) <= level


def test_p_values_hold_although_payloads_are_searched():
    text = toy.text(None, 100)
    keys = (toy.profile("gumbel", secret).with_payload_bits(8) for secret in range(1500))
    flagged = sum(detect(text, key, alpha=0.05).marked for key in keys)
    assert 0 < flagged <= stats.binom.ppf(0.999, 1500, 0.05)


def test_several_keys_and_payloads_are_placed_in_one_document():
    other = toy.profile("nested")
    parts = [(KEY, "00000001"), (other, None), (KEY, "00000002"), (KEY, None)]
    document, expected = "", []
    for seed, (key, payload) in enumerate(parts):
        document += toy.text(None, 700, seed=seed + 10)
        passage = toy.text(key, 220, payload=payload, seed=seed, spread=2)
        expected.append((len(document), len(document + passage), key.name, payload))
        document += passage
    spans = detect(document, [KEY, other]).spans
    assert [(span.key, span.payload) for span in spans] == [part[2:] for part in expected]
    edges = [(span.start, span.end) for span in spans]
    np.testing.assert_allclose(edges, [part[:2] for part in expected], atol=100)


@pytest.mark.parametrize("seed", range(10))
def test_two_recipients_joined_never_name_a_third(seed):
    lengths = random.Random(seed).choices([60, 120, 250], k=2)
    first, second = (
        toy.text(KEY, length, payload=payload, seed=seed + shift, spread=2)
        for shift, length, payload in zip((0, 50), lengths, ("00000001", "00010000"), strict=True)
    )
    named = {span.payload for span in detect(first + second, KEY).spans} - {None}
    assert named <= {"00000001", "00010000"}
    assert len(named) >= lengths.count(250)


def test_the_outer_key_alone_reads_the_payload():
    text = toy.text(KEY, 500, payload="deadbeef", spread=2)
    assert detect(text, KEY.outer_only()).payload == "deadbeef"


@pytest.mark.parametrize("digits", ["", "f", "f" * 17, "xyz1", "-ff", "f f"])
def test_a_bad_payload_is_refused(digits):
    with pytest.raises(CountermarkError, match="hex digits"):
        Payload.parse(digits)


def test_a_payload_that_detection_would_miss_is_refused():
    with pytest.raises(CountermarkError, match="no 16-bit payloads"):
        KEY.marker(Goal(payload=Payload.parse("ffff")))
    with pytest.raises(CountermarkError, match="no payload"):
        toy.profile("kgw").marker(Goal(payload=Payload.parse("ffff")))


def test_joined_mpac_texts_never_blend_into_a_third_payload():
    for secret in range(25):
        key = toy.profile("mpac", secret, delta=4).with_payload_bits(16)
        parts = (toy.text(key, 400, payload=it, seed=int(it, 16)) for it in ("9247", "0857"))
        assert {span.payload for span in detect("".join(parts), key).spans} <= {
            "9247",
            "0857",
            None,
        }


def test_two_short_passages_give_both_payloads():
    parts = (toy.text(KEY, 110, payload=it * 8, seed=int(it), spread=1) for it in "12")
    assert [span.payload for span in detect("".join(parts), KEY).spans] == ["1" * 8, "2" * 8]


def test_a_log_of_many_replies_names_each_recipient():
    payloads = [f"{number:08x}" for number in range(12)]
    parts = (toy.text(KEY, 250, payload=it, seed=int(it, 16), spread=2) for it in payloads)
    assert [span.payload for span in detect("".join(parts), KEY).spans] == payloads


def test_a_holder_of_the_outer_key_cannot_frame_a_customer():
    forger = replace(KEY, scheme=toy.profile(layers=1).scheme, keys=KEY.keys[:1])
    found = [detect(text, KEY) for text in toy.texts(forger, 200, rows=20, payload="deadbeef")]
    assert all(one.marked for one in found) and sum(bool(one.payload) for one in found) <= 1
