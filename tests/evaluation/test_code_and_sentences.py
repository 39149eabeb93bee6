import json
from random import Random

import pytest
import toy

from countermark.evaluation.edits import edit_tokens
from countermark.evaluation.metrics import code_in, cut_after, parses
from countermark.evaluation.replies import RecordedReply


@pytest.mark.parametrize(
    ("reply", "cut_off", "expected"),
    [
        ("Here:\n```python\nx = 1\n```\nThat is (it.", False, True),
        ("x = '\\d'", False, True),
        ("```\ndef f(:\n    pass\n```", False, False),
        ("```python\ndef f():\n    x = [1,\n    'unfini", True, True),
        ('```python\ndef f():\n    """Say\n    more', True, True),
        ("```python\ndef f():\n    x = [1,\n", False, False),
        ("```python\nx = [1,\n```\nAnd so", True, False),
        ("```python\nx = = 1\ny = ", True, False),
        ("I cannot do that.", False, False),
        ("```python\n```", False, False),
        ("x = '\0'", False, False),
    ],
)
def test_code_parses_if_it_is_a_program_or_was_cut_off_within_one(reply, cut_off, expected):
    assert parses(reply, cut_off=cut_off) == expected


def test_only_the_first_block_is_code():
    assert code_in("A\n```py\nx\n```\nB\n```\ny\n```") == ("x\n", True)


def test_a_reply_is_cut_after_the_sentences_that_count():
    tokenizer = toy.tokenizer(("Abcdefghij", "end."))
    long = " Abcdefghij" * 3 + " end."
    text = long + " Abcdefghij end." + long * 2
    reply = RecordedReply(0, "", text, tokenizer.encode(text).tolist(), [-1.0] * 14)
    cut = cut_after(2, reply, tokenizer)
    assert (cut.text, len(cut.tokens), cut.reaches(500)) == (text.removesuffix(long), 10, True)
    assert len(cut.log_probabilities) == 10
    assert not cut_after(4, reply, tokenizer).reaches(500)


def test_token_edits_touch_their_share():
    words = [f" {word}" for word in toy.LATIN[:300]]
    edited = edit_tokens(0.3, toy.tokenizer())("".join(words), Random(0), " yes" * 50)
    added, lost = edited.split().count("yes"), len({*"".join(words).split()} - {*edited.split()})
    assert 45 < added < 75 and 45 < lost < 75


def test_the_command_reports_code_and_the_models_layer(cli, keyring, toy_folder, tmp_path):
    keyring.create("k", model=toy_folder, scheme="duwak", secret=bytes(32))
    (tmp_path / "prompts.txt").write_text("yes\nno")
    common = ("eval", "-o", tmp_path, "--prompts", tmp_path / "prompts.txt", "--length", 120)
    common += ("--full-length", "--no-baseline", "--entropy-model", toy_folder, "--with-prompt")

    assert "with the model: 100.0%" in cli(*common).out
    [arm] = json.loads((tmp_path / "report.json").read_text())["arms"]
    assert list(arm["lengths"][0]["weighted_layer_esr"]) == ["green", "contrast"]
    assert arm["weighted_tokens_needed"]["value"] < 120

    assert "code, parses: 0.0%" in (printed := cli(*common, "--code").out)
    assert "code, found with the model: 100.0%" in printed
    assert "<h2>Code</h2>" in (tmp_path / "report.html").read_text()
