"""The vectors are from vLLM 0.36's own sampler and detectors: see real_engines/vllm_peer.py."""

import json
import math
from pathlib import Path

import numpy as np
import pytest
from samples import foreign
from scipy import integrate, stats

from countermark import detect
from countermark.schemes.foreign.vllm_gumbel import uniforms
from countermark.stats.gamma_sums import log_any_gamma_tail, log_pair_tail

VECTORS = json.loads(Path(__file__).with_name("vllm_vectors.json").read_text())


def test_the_uniforms_are_vllms():
    values = uniforms(42, 0, np.array([[4, 3, 2, 1]] * 3), np.arange(3))
    assert values == pytest.approx([0.5361072421, 0.6940827370, 0.2202302665], abs=1e-10)


@pytest.mark.parametrize("vector", VECTORS, ids=lambda vector: str(vector["settings"]))
def test_its_text_is_found_and_its_scores_are_the_same(vector):
    key = foreign.profile("vllm-gumbel", vector["key"], **vector["settings"])
    scores = key.scheme.original_scores(key.keys, vector["tokens"])
    assert scores == pytest.approx(vector["scores"], rel=1e-7, abs=0)
    text = key.tokenizer.decode(vector["tokens"])
    found = detect(text, key)
    assert found.marked and found.tokens_scored == scores["num_scored_tokens"]
    assert not detect(text, foreign.profile("vllm-gumbel", 1, **vector["settings"])).marked


@pytest.mark.parametrize("weight", [0.0, 0.02, 0.1, 0.5, 0.7])
@pytest.mark.parametrize(("count", "total"), [(1, 9.0), (8, 2.0), (30, 55.0), (300, 500.0)])
def test_the_two_key_tail_is_exact(weight, count, total):
    gamma = stats.gamma(count)
    shares = np.linspace(0, 4 * count + 60, 20_001)
    terms = gamma.pdf(shares) * gamma.sf((total - weight * shares) / (1 - weight))
    expected = math.log(integrate.simpson(terms, x=shares))
    assert log_pair_tail(count, total, weight) == pytest.approx(expected, abs=1e-5)


def test_vllms_approximation_overstates_two_key_evidence():
    approximate = log_any_gamma_tail(30 / 0.82, 55 / 0.82)
    assert log_pair_tail(30, 55.0, 0.1) > approximate + 0.2


@pytest.mark.parametrize("shape", [1.0, 1.22, 9.76, 365.9, 123_456.7])
def test_the_gamma_tail_for_any_shape(shape):
    for deviations in (-0.9, 0, 0.01, 1, 4, 30):
        total = shape + deviations * math.sqrt(shape)
        expected = stats.gamma.logsf(total, shape)
        assert log_any_gamma_tail(shape, total) == pytest.approx(expected, abs=1e-8)
