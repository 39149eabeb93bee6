"""Against transformers itself: its marked text, and its detectors' numbers."""

import numpy as np
import pytest
import torch
import toy
from samples import foreign
from transformers import (
    SynthIDTextWatermarkingConfig,
    WatermarkDetector,
    WatermarkingConfig,
)

from countermark import detect
from countermark.schemes.foreign.transformers_kgw import in_prefix, permutation

KEYS = [654, 400, 836, 123, 340, 443, 597, 160, 57, 29, 590, 639, 13, 715, 468]


def written(toy_model, config):
    torch.manual_seed(0)
    options = {"do_sample": True, "top_k": 0, "min_new_tokens": 150, "max_new_tokens": 150}
    prompt = torch.tensor([[5, 6, 7, 8]])
    return toy_model.model.generate(prompt, watermarking_config=config, **options)[:, 4:]


def check_found_by_its_key_alone(ids, key, other):
    text = toy.tokenizer().decode(ids[0].tolist())
    assert detect(text, key).marked
    assert detect(text, other).verdict == "not_found"


@pytest.mark.parametrize(("size", "opening"), [(2, 1), (700, 699), (49_152, 12_288)])
def test_the_shuffle_is_torchs(size, opening):
    seeds = [0, 2**32 - 1, 15485863]
    tokens = np.random.default_rng(0).permutation(size + 5)[:2000]
    for seed in seeds:
        expected = torch.randperm(size, generator=torch.Generator().manual_seed(seed)).numpy()
        assert (permutation(seed, size) == expected).all()
        found = in_prefix(np.full(len(tokens), seed), tokens, size, opening)
        assert (found == np.isin(tokens, expected[:opening])).all()


@pytest.mark.parametrize(
    ("number", "settings"),
    [
        (15485863, {}),
        (2**63 + 12345, {"context_width": 3, "greenlist_ratio": 0.5, "bias": 3.0}),
        (-77, {"greenlist_ratio": 0.33}),
        (15485863, {"seeding_scheme": "selfhash", "context_width": 4}),
        (2**62 + 99, {"seeding_scheme": "selfhash", "context_width": 2}),
    ],
)
def test_green_counts_are_the_same(toy_model, number, settings):
    config = WatermarkingConfig(hashing_key=number, **settings)
    ids = written(toy_model, config)
    key = foreign.profile("transformers-kgw", number, **settings)
    check_found_by_its_key_alone(ids, key, foreign.profile("transformers-kgw", 3, **settings))

    repeating = torch.cat((ids, ids[:, :30], torch.tensor([[0, 9, 0, 9]])), dim=1)
    theirs = WatermarkDetector(toy_model.model.config, "cpu", config)(repeating, return_dict=True)
    assert key.scheme.original_scores(key.keys, repeating[0].tolist()) == {
        "num_tokens_scored": theirs.num_tokens_scored[0],
        "num_green_tokens": theirs.num_green_tokens[0],
        "z_score": pytest.approx(theirs.z_score[0], rel=1e-12),
    }


@pytest.mark.parametrize(
    ("numbers", "settings"),
    [
        (KEYS, {"ngram_len": 5}),
        (
            [-(2**63), 2**63 - 1, *KEYS],
            {"ngram_len": 2, "sampling_table_size": 2**12, "sampling_table_seed": 2**40 + 7},
        ),
    ],
)
def test_g_values_are_the_same(toy_model, numbers, settings):
    config = SynthIDTextWatermarkingConfig(keys=numbers, **settings)
    ids = written(toy_model, config)
    key = foreign.profile("transformers-synthid", numbers, **settings)
    other = foreign.profile("transformers-synthid", [1 + n for n in KEYS], **settings)
    check_found_by_its_key_alone(ids, key, other)

    ids = torch.cat((ids, torch.tensor([[151_935, 70_000, 0]])), dim=1)
    theirs = config.construct_processor(foreign.VOCABULARY, "cpu").compute_g_values(ids)[0]
    ours = key.scheme.original_scores(key.keys, ids[0].tolist())["g_values"]
    assert ours.tolist() == theirs.tolist()
