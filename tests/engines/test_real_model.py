import re

import pytest
from scipy import stats

from countermark import Profile, detect, generate, load_model
from countermark.cli.generate import DEMO_MODEL, HUMAN_TEXT
from countermark.engines.sampling import Sampling, row_seeds

pytestmark = pytest.mark.real_model


@pytest.fixture(scope="module")
def model():
    return load_model(DEMO_MODEL)


@pytest.fixture(scope="module")
def key():
    return Profile.create("real", model=DEMO_MODEL, secret=bytes(32))


def loops(tokens):
    """Whether the reply ends by repeating itself. Milder repetition needs eval's sample size."""
    trigrams = list(zip(tokens, tokens[1:], tokens[2:], strict=False))
    return set(trigrams[-20:]) <= set(trigrams[:-20])


def test_eight_samples_differ_are_found_and_loop_no_more_than_unmarked(model, key):
    prompts = ["Write a blog post on sleep."] * 8
    replies = generate(key, prompts, model=model, seed=0, min_tokens=200)
    assert len({reply.text for reply in replies}) == 8
    assert all(detect(reply.text, key).marked for reply in replies)
    assert not detect(HUMAN_TEXT, key).marked
    unmarked = model.complete(prompts, Sampling(min_tokens=200), row_seeds(0, range(8)))
    looping = [
        sum(loops(it.tokens) for it in side) for side in ([r.completion for r in replies], unmarked)
    ]
    assert stats.fisher_exact([looping, [8 - n for n in looping]], "greater").pvalue > 0.05


@pytest.mark.parametrize("options", [{}, {"within": 50, "attempts": 1}], ids=["plain", "steered"])
def test_counting_stays_right_and_reports_too_little_mark(model, key, options, monkeypatch):
    # The small model counts reliably only once it has begun.
    begun = model.tokenizer.encode("Count from 0 to 100: " + ", ".join(map(str, range(20))) + ",")
    monkeypatch.setattr(model, "encode_prompt", lambda *_: begun)
    reply = generate(key, "count", model=model, seed=0, max_tokens=82, **options)
    assert re.findall(r"\d+", reply.text)[:20] == [str(number) for number in range(20, 40)]
    assert not reply.marked and "predictable" in reply.note


def test_the_demo_traces_the_models_text_and_clears_the_humans(cli):
    result = cli("demo")
    machine, human = result.out.split("\n4. ")
    assert result.status == 0
    assert "Marked with key newsroom" in machine and "No mark found" in human
