"""What every registered scheme must do. A new scheme is covered by being in the registry."""

import itertools
import json
import math
import textwrap
import unicodedata
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import samples
import toy
from scipy import stats

from countermark import Detector, capacity, detect


@pytest.fixture(params=samples.NAMES)
def name(request):
    return request.param


@pytest.fixture
def made(name):
    return samples.of(name)


def test_its_own_key_is_named_among_others(name, made):
    keys = [made.profile(name, 1), made.profile(name, 2), toy.profile("gumbel", 3)]
    found = detect(made.marked(keys[1]), keys)
    assert (found.verdict, found.key) == ("marked", keys[1].name)
    assert {span.key for span in found.spans} == {keys[1].name}
    assert found.layers[0].found
    assert json.loads(json.dumps(found.to_dict(), allow_nan=False))["key"] == keys[1].name


def test_other_keys_and_unmarked_text_are_not_found(name, made):
    for text in (made.marked(made.profile(name, 1)), made.unmarked(name)):
        found = detect(text, made.profile(name, 2))
        assert (found.verdict, found.key, found.spans) == ("not_found", None, ())
        assert json.loads(json.dumps(found.to_dict()))["spans"] == []


def test_a_stored_key_finds_the_same(name, made, keyring):
    key = made.profile(name)
    text = made.marked(key)
    keyring.add(key)
    assert detect(text) == detect(text, key)


@pytest.mark.parametrize("text", ["", "Hi", " \n\n", "\ufeff", "\ud83d"])
def test_next_to_nothing_is_too_short(name, made, text):
    found = detect(text, made.profile(name))
    assert (found.verdict, found.log10_p) == ("too_short", 0)


def test_repetition_is_not_evidence(name, made):
    padded = toy.text(None, 50) + "<end>" * 150
    for secret in range(100):
        detector = Detector(made.profile(name, secret))
        assert not detector.detect(" yes no" * 200).marked
        assert not detector.detect(padded).marked


def null_p_values(detectors, texts):
    """[texts, detectors], checked to be super-uniform: P(p <= alpha) <= alpha for each text."""
    # One text at a time, since the readers that use a model remember only the latest.
    p_values = 10 ** np.array([[it.detect(text).log10_p for it in detectors] for text in texts])
    for row, alpha in itertools.product(p_values, (0.5, 0.2, 0.02)):
        flagged = int((row <= alpha).sum())
        assert stats.binomtest(flagged, len(row), alpha, "greater").pvalue > 1e-3
    return p_values


def test_p_values_hold_over_random_keys(name, made):
    detectors = [Detector(made.profile(name, secret)) for secret in range(made.null_trials)]
    p_values = null_p_values(detectors, made.null_texts(name))
    assert (p_values < 1).mean(axis=1).min() >= made.share_below_one
    # A second, longer text is searched for spans too. The whole then gets half of alpha and the
    # spans' loose bound adds little, so a rate near alpha means that the halving was lost.
    assert ((p_values[1:] <= 0.2).mean(axis=1) < 0.175).all()


@pytest.mark.parametrize("issued", [0, 100])
@pytest.mark.parametrize("name", ["words", "gumbel", "mpac"])
def test_p_values_hold_over_random_keys_with_payloads(name, made, issued):
    keys = (made.profile(name, secret).with_payload_bits(8) for secret in range(150))
    listed = [f"{payload:02x}" for payload in range(issued)]
    null_p_values([Detector(key, issued=listed) for key in keys], made.null_texts(name))


def test_p_values_are_multiplied_by_the_number_of_keys(name, made):
    """Random keys cannot show this where a scheme's p-value is a loose bound."""
    keys = [made.profile(name, secret) for secret in range(3)]
    text = made.marked(keys[0])
    alone = detect(text, keys[0]).log10_p
    for count, detector in ((3, Detector(keys)), (5, Detector(keys[0], keys_searched=5))):
        assert detector.detect(text).log10_p == pytest.approx(alone + math.log10(count), rel=1e-9)


@pytest.mark.parametrize("name", [it for it in samples.NAMES if hasattr(samples.of(it), "cover")])
def test_a_payloads_bits_are_not_evidence(name, made):
    """Under a random key, some payload of B bits fits all C bits with a chance of 2^(B - C)."""
    key = made.profile(name)
    found = detect(made.marked(key, payload="c0de"), key)
    assert found.payload == "c0de"
    assert -found.log10_p * math.log2(10) <= capacity(key, made.cover()) - 16


def quoted(text):
    return textwrap.indent(textwrap.fill(text, 70, drop_whitespace=True), "> ")


AS_SAVED = {
    "CRLF and BOM": lambda text: "\ufeff" + textwrap.fill(text, 72).replace("\n", "\r\n") + "\r\n",
    "hard wrapping": lambda text: textwrap.fill(text, 72),
    "curly quotes": lambda text: text.replace("'", "\u2019").replace('"so"', "\u201cso\u201d"),
    "NFD": lambda text: unicodedata.normalize("NFD", text),
    "quoted reply": quoted,
}


@pytest.mark.parametrize(
    ("name", "way"),
    [(n, way) for n in samples.NAMES for way in AS_SAVED if samples.of(n).survives(n, way)],
)
def test_saving_a_text_keeps_its_verdict(name, made, way):
    key = made.profile(name)
    assert detect(AS_SAVED[way](made.marked(key)), key).key == key.name


DISGUISES = {
    "zero-width characters": lambda text: text.replace("a", "a\u200b").replace("o", "\u2060o"),
    "look-alike letters": lambda text: text.replace("a", "\u0430").replace("o", "\u043e"),
}


@pytest.mark.parametrize("change", (AS_SAVED | DISGUISES).values(), ids=AS_SAVED | DISGUISES)
def test_tokens_lose_next_to_no_evidence(variant, change):
    key = toy.profile(variant)
    text = toy.text(key)
    assert detect(change(text), key).log10_p < 0.85 * detect(text, key).log10_p < -5


def joined(openings, endings):
    return [opening + ending for opening in openings.split() for ending in endings]


LANGUAGES = {
    "Chinese": joined("天 地 人 山 水 火 木 金 土 日 月 年", "大小上下，。！中国文字🙂"),
    "Russian": joined("со ра то ке мы ди ох ус же пя", "срокаемйёь🙂"),
    "French": [
        *joined("l’é d’a ça où œu tê fê qu’ rè mû", "tesrlnéè🙂"),
        *("oui\u202f!", "«\u202fnon\u202f»", "👨‍👩‍👧"),
    ],
}


@pytest.mark.parametrize("words", [*map(tuple, LANGUAGES.values())], ids=LANGUAGES)
def test_other_languages_keep_their_characters(variant, words):
    key = toy.profile(variant, words=words)
    assert detect(toy.text(key, words=words, spread=1), key).log10_p < -12


def test_overwhelming_evidence_is_finite_and_the_same_from_any_thread(name, made):
    key = made.profile(name)
    text, detector = made.marked(key, long=True), Detector(key)
    with ThreadPoolExecutor(2) as pool:
        first, *others = pool.map(detector.detect, [text] * 4)
    assert -math.inf < first.log10_p < made.overwhelming_log10_p
    assert others == [first] * 3


def test_the_end_of_a_very_long_text_is_still_marked(variant):
    key = toy.profile(variant)
    tail = toy.sample(key, 10_000)[0, -500:]
    assert detect(key.tokenizer.decode(tail.tolist()), key).marked


def test_a_passage_is_placed_within_a_long_text(variant):
    key = toy.profile(variant)
    before, after = toy.texts(None, 2500, rows=2)
    passage = toy.text(key, 150, seed=1, spread=2)
    [span] = detect(before + passage + after, key).spans
    start, end = len(before), len(before + passage)
    overlap = min(span.end, end) - max(span.start, start)
    assert overlap / (max(span.end, end) - min(span.start, start)) > 0.8


def test_an_outer_only_export_finds_the_first_layer_alone(name, made):
    key = made.profile(name)
    if len(key.keys) == 1:
        with pytest.raises(ValueError, match="one layer"):
            key.outer_only()
        return
    found = detect(made.golden_text(key, None), key.outer_only())
    assert found.marked and [layer.name for layer in found.layers] == [key.scheme.layer_names[0]]
    assert found.intact is None or key.model is None
