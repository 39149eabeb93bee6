import re

import pytest

from countermark import Profile, detect, generate, load_model
from countermark.cli.demo import DEMO_MODEL, HUMAN_TEXT

pytestmark = pytest.mark.real_model


@pytest.fixture(scope="module")
def model():
    return load_model(DEMO_MODEL)


@pytest.fixture(scope="module")
def key():
    return Profile.create("real", model=DEMO_MODEL, secret=bytes(32))


def repeated_share(tokens):
    trigrams = list(zip(tokens, tokens[1:], tokens[2:], strict=False))
    return 1 - len(set(trigrams)) / len(trigrams)


def test_eight_samples_differ_are_found_and_loop_no_more_than_unmarked(model, key):
    prompts = ["Write a blog post on sleep."] * 8
    replies = generate(key, prompts, model=model, seed=0, min_tokens=200)
    assert len({reply.text for reply in replies}) == 8
    assert all(detect(reply.text, key).marked for reply in replies)
    assert not detect(HUMAN_TEXT, key).marked
    unmarked = model.ask(
        [f"{prompts[0]}{' ' * n}" for n in range(8)], max_tokens=200, temperature=0.7
    )
    marked_share = sum(repeated_share(reply.completion.tokens) for reply in replies) / 8
    assert (
        marked_share
        < 0.05 + sum(repeated_share(key.tokenizer.encode(t).tolist()) for t in unmarked) / 8
    )


@pytest.mark.parametrize("options", [{}, {"within": 50, "attempts": 1}], ids=["plain", "steered"])
def test_counting_stays_right_and_reports_too_little_mark(model, key, options, monkeypatch):
    # The small model counts reliably only once it has begun.
    begun = model.tokenizer.encode("Count from 0 to 100: " + ", ".join(map(str, range(20))) + ",")
    monkeypatch.setattr(model, "encode_prompt", lambda *_: begun)
    reply = generate(key, "count", model=model, seed=0, max_tokens=50, **options)
    assert re.findall(r"\d+", reply.text)[:12] == [str(number) for number in range(20, 32)]
    assert not reply.marked and "predictable" in reply.note


def test_the_demo_traces_the_models_text_and_clears_the_humans(cli):
    result = cli("demo")
    machine, human = result.out.split("\n4. ")
    assert result.status == 0
    assert "Marked with key newsroom" in machine and "No mark found" in human
