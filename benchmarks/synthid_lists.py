"""SynthID replies from the real model, under their own list of keys and under strangers' lists."""

import json
import random
from pathlib import Path

import numpy as np
from shared_runs import SMALL

from countermark import load_model
from countermark.generation.prompts import bundled_prompts
from countermark.schemes.foreign.base import ForeignScheme
from countermark.schemes.foreign.transformers_synthid import TransformersSynthId
from countermark.stats.tails import DEFAULT_ALPHA

REPLIES, LENGTH, STRANGERS = 24, 100, 400
scheme = TransformersSynthId()


def numbers(layers, seed):
    """Small ones, as in transformers' examples, so that two lists often share some."""
    return random.Random(seed).sample(range(1000), layers)


def replies(layers):
    path = Path(f"runs/synthid/{layers}.json")
    if not path.exists():
        import torch
        from transformers import SynthIDTextWatermarkingConfig

        torch.manual_seed(0)
        model = load_model(SMALL)
        model.tokenizer.padding_side = "left"
        chats = [[{"role": "user", "content": prompt}] for prompt in bundled_prompts()[:REPLIES]]
        inputs = model.tokenizer.apply_chat_template(
            chats, add_generation_prompt=True, padding=True, return_tensors="pt"
        )
        output = model.model.generate(
            **inputs,
            watermarking_config=SynthIDTextWatermarkingConfig(5, numbers(layers, 0)),
            **{"do_sample": True, "top_k": 0, "min_new_tokens": LENGTH, "max_new_tokens": LENGTH},
        )
        path.parent.mkdir(exist_ok=True)
        path.write_text(json.dumps(output[:, -LENGTH:].tolist()))
    return np.array(json.loads(path.read_text()))


def p_values(texts, layers, seeds):
    """Of the verdict, and of the test that takes no list to share a number with another."""
    keys = [scheme.keys_from(str(numbers(layers, seed)).encode()) for seed in seeds]
    for name, examine in (
        ("verdict", TransformersSynthId.examine),
        ("quick", ForeignScheme.examine),
    ):
        yield name, np.exp([examine(scheme, key, ids).log_p for key in keys for ids in texts])


for layers in (9, 30):
    written = replies(layers)
    for length in (25, 50, LENGTH):
        for name, p in p_values(written[:, :length], layers, [0]):
            print(f"{layers} keys, {length} tokens, {name}: found {(p < DEFAULT_ALPHA).sum()}")
    for texts in (written, [written.ravel()]):
        for name, p in p_values(texts, layers, range(1, STRANGERS + 1)):
            passed = {alpha: int((p < alpha).sum()) for alpha in (0.01, 0.001, DEFAULT_ALPHA)}
            print(f"{layers} keys, {len(texts[0])} tokens, {len(p)} strangers', {name}: {passed}")
