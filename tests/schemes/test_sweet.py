import numpy as np
import pytest
import toy
from scipy import special, stats

from countermark import detect, entropy_weigher, generate
from countermark.kernels.softmax import entropies
from countermark.schemes.interfaces import Goal

RNG = np.random.default_rng(0)


def test_only_steps_with_a_choice_are_biased():
    logits = (np.linspace(1, 30, 60)[:, None] * RNG.standard_normal((60, 3000))).astype("f4")
    logits[::2, 1000:] = -np.inf
    expected = stats.entropy(special.softmax(logits.astype(float), axis=1), axis=1)
    assert entropies(logits) == pytest.approx(expected, abs=1e-3)
    marked = logits.copy()
    toy.profile("sweet").marker(Goal()).step(
        RNG.integers(400, size=(60, 5)), marked, np.zeros(60, "u8")
    )
    biased = (marked != logits).any(axis=1)
    assert np.array_equal(biased, expected > 0.7) and 0.2 < biased.mean() < 0.8


def test_the_model_and_the_prompt_pick_out_the_biased_tokens(toy_model, cli, keyring, toy_folder):
    settings, prompt = {"entropy": 3.5, "context": 3}, " yes no"
    key = keyring.create("k", model=toy_folder, scheme="sweet", settings=settings, secret=bytes(32))
    text = generate(key, prompt, model=toy_model, max_tokens=300, min_tokens=300, seed=0).text
    weigher = entropy_weigher(toy_model, prompt=prompt)
    assert 0.1 < (weigher(text)[2] > 3.5).mean() < 0.7
    informed = detect(text, key, weigher=weigher).log10_p
    assert informed < 1.5 * detect(text, key).log10_p < 0

    options = ("detect", "--json", "--prompt", prompt)
    [row] = toy.json_lines(cli(*options, "--entropy-model", toy_folder, stdin=text.encode()).out)
    assert row["log10_p"] == pytest.approx(informed)
    assert cli(*options, stdin=text.encode()).status == 2
