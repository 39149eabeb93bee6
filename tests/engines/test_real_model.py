import re

import pytest
from scipy import stats

from countermark import Profile, detect, generate, load_model
from countermark.cli.generate import DEMO_MODEL, HUMAN_TEXT
from countermark.engines.sampling import Sampling, row_seeds
from countermark.schemes.interfaces import Goal

pytestmark = pytest.mark.real_model


@pytest.fixture(scope="module")
def model():
    return load_model(DEMO_MODEL)


def key_of(scheme):
    return Profile.create("real", model=DEMO_MODEL, scheme=scheme, secret=bytes(32))


def loops(tokens):
    """Whether the reply ends by repeating itself. Milder repetition needs eval's sample size."""
    trigrams = list(zip(tokens, tokens[1:], tokens[2:], strict=False))
    return set(trigrams[-20:]) <= set(trigrams[:-20])


# The first prompt gets rote replies, in which `words` finds only five of eight.
@pytest.mark.parametrize(
    ("scheme", "prompt"),
    [
        ("gumbel", "Write a blog post on sleep."),
        ("words", "Write a news article about a marathon."),
    ],
)
def test_eight_samples_differ_are_found_and_loop_no_more_than_unmarked(model, scheme, prompt):
    key, prompts = key_of(scheme), [prompt] * 8
    replies = generate(key, prompts, model=model, seed=0, min_tokens=200)
    assert len({reply.text for reply in replies}) == 8
    assert all(detect(reply.text, key).marked for reply in replies)
    assert not detect(HUMAN_TEXT, key).marked
    unmarked = model.complete(prompts, Sampling(min_tokens=200), row_seeds(0, range(8)))
    looping = [
        sum(loops(it.tokens) for it in side) for side in ([r.completion for r in replies], unmarked)
    ]
    assert stats.fisher_exact([looping, [8 - n for n in looping]], "greater").pvalue > 0.05


@pytest.fixture
def counting(model, monkeypatch):
    """The small model counts only once it has begun, and even then slips in half of its samples."""
    begun = model.tokenizer.encode("Count from 0 to 100: " + ", ".join(map(str, range(20))) + ",")
    monkeypatch.setattr(model, "encode_prompt", lambda *_: begun)

    def count(key, within, seeds):
        marker = key.marker(Goal(within=within, end_tokens=tuple(model.end_tokens)))
        return [
            it.text
            for it in model.complete(["count"] * len(seeds), Sampling(82), seeds, marker=marker)
        ]

    return count


@pytest.mark.parametrize("within", [None, 50])
def test_counting_stays_right_under_gumbel(counting, within):
    [text] = counting(key_of("gumbel"), within, row_seeds(0, [(0, 1)]))
    assert re.findall(r"\d+", text)[:20] == [str(number) for number in range(20, 40)]


def test_steering_changes_no_number_and_too_little_mark_is_reported(model, counting):
    key, seeds = key_of("words"), row_seeds(0, range(4))
    # A reply may go on in prose, which is steered.
    steered, plain = (
        [re.match(r"[\d ,]*", text)[0] for text in counting(key, within, seeds)]
        for within in (50, None)
    )
    assert steered == plain and max(map(len, plain)) > 80
    reply = generate(key, "count", model=model, seed=0, max_tokens=40, within=40, attempts=1)
    assert not reply.marked and "predictable" in reply.note


def test_the_demo_traces_the_models_text_and_clears_the_humans(cli):
    result = cli("demo")
    machine, human = result.out.split("\n4. ")
    assert result.status == 0
    assert "Marked with key newsroom" in machine and "No mark found" in human
