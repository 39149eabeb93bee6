import math
import subprocess
import sys

import pytest
import toy
from scipy import stats

from countermark import CountermarkError, Detector, detect
from countermark.text import tokenizer


def test_the_p_value_pays_for_each_key_in_the_keyring():
    keys = [toy.profile("gumbel", secret) for secret in range(50)]
    text = toy.text(keys[7])
    among = detect(text, keys)
    assert among.key == keys[7].name
    assert among.log10_p == pytest.approx(detect(text, keys[7]).log10_p + math.log10(50))


def test_keys_may_be_listed_by_name(keyring):
    keys = [keyring.add(toy.profile("gumbel", secret)) for secret in range(3)]
    found = detect(toy.text(keys[1]), [keys[0].name, keys[1].name])
    assert (found.key, found.keys_searched) == (keys[1].name, 2)


def test_the_false_positive_rate_is_for_the_whole_keyring():
    keys = [toy.profile(name, secret) for name in ("gumbel", "nested") for secret in range(10)]
    detector = Detector(keys, alpha=0.05)
    flagged = sum(detector.detect(text).marked for text in toy.texts(None, 40, rows=600, spread=1))
    assert 5 < flagged <= stats.binom.ppf(0.999, 600, 0.05)


def test_keys_of_different_models_are_told_apart_and_tokenize_once_each(monkeypatch):
    other_words = toy.LATIN[::-1]
    keys = [toy.profile("gumbel", n, words=other_words if n % 2 else toy.LATIN) for n in range(6)]
    text, calls, encode = toy.text(keys[3], words=other_words), [], tokenizer.Tokenizer.encode_many
    monkeypatch.setattr(
        tokenizer.Tokenizer, "encode_many", lambda *a: calls.append(a) or encode(*a)
    )
    assert detect(text, keys).key == keys[3].name
    assert len(calls) == 2


def test_an_unmarked_text_points_at_no_key():
    found = detect(toy.text(None), [toy.profile("nested", secret) for secret in range(3)])
    assert (found.key, found.model, found.layers, found.fisher) == (None, None, (), None)


def test_offsets_count_the_characters_of_the_input(monkeypatch):
    monkeypatch.setattr(tokenizer, "PIECE", 1000)
    key = toy.profile()
    before = "\ufeff" + "\r\n\r\n".join(toy.texts(None, 20, rows=100)).replace("a", "a\u200b")
    passage = toy.text(key, 100, spread=0.5)
    text = before + passage + toy.text(None, 500)
    found = Detector(key).detect(text, shades=True)
    [span] = found.spans
    assert abs(span.start - len(before)) < 25 and abs(span.end - len(before + passage)) < 25
    shaded = {text[start:end].replace("\u200b", "") for start, end, _ in found.shades}
    assert shaded <= {f" {word}" for word in toy.LATIN}
    assert {layer for _, _, layer in found.shades} == {0, 1, 2}


def test_a_wholly_marked_text_is_one_span():
    key = toy.profile()
    for text in toy.texts(key, 200, rows=10):
        assert [(span.start, span.end) for span in detect(text, key).spans] == [(0, len(text))]


@pytest.mark.parametrize("alpha", [0, 1, -1, math.nan])
def test_a_bad_threshold_is_refused(alpha):
    with pytest.raises(CountermarkError, match="alpha"):
        Detector(toy.profile(), alpha=alpha)


def test_no_keys_is_an_error_and_not_a_verdict():
    with pytest.raises(CountermarkError, match="no keys"):
        detect("some text")


def test_without_torch_it_detects_and_names_the_missing_extra(keyring):
    key = keyring.add(toy.profile())
    program = """
import sys
sys.modules.update(dict.fromkeys(["torch", "transformers", "huggingface_hub", "matplotlib"]))
from countermark.cli import main
main()
"""

    def run(*arguments):
        command = [sys.executable, "-c", program, *arguments]
        return subprocess.run(command, input=toy.text(key), capture_output=True, encoding="utf-8")

    assert "Marked with key gumbel-0" in run("detect").stdout
    refused = run("generate", key.name, "yes")
    assert refused.returncode == 2 and 'pip install "countermark[generate]"' in refused.stderr
