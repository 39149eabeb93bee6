"""Other tools' marks in docs/figures.md. Give one of: agreement, false-positives, speed."""

import random
import sys
import time
from dataclasses import replace
from functools import cache, partial

import numpy as np
from corpus import human_passages
from shared_runs import SMALL

from countermark import Detector, Profile, load_model
from countermark.generation.prompts import bundled_prompts

VOCABULARY = 49_152
MARKS = {
    "vLLM, one key": ("vllm-gumbel", {}),
    "vLLM, two keys": ("vllm-gumbel", {"algorithm": "dual_key_gumbel"}),
    "KGW": ("transformers-kgw", {}),
    "SynthID": ("transformers-synthid", {}),
}


def numbers(label, seed):
    """SynthID's are 30 small numbers, as in transformers' examples."""
    rng = random.Random(seed)
    return rng.sample(range(1000), 30) if label == "SynthID" else rng.getrandbits(63)


@cache
def profile(label, seed=0):
    scheme, settings = MARKS[label]
    secret = str(numbers(label, seed)).encode()
    if seed:
        return replace(profile(label), keys=profile(label).scheme.keys_from(secret))
    return Profile.create("theirs", model=SMALL, scheme=scheme, settings=settings, secret=secret)


def peer(label):
    """The other tool's logits processor, and its detector as a function of token ids."""
    import torch
    import transformers
    from vllm.v1 import watermarking

    key = numbers(label, 0)
    if label == "SynthID":
        config = transformers.SynthIDTextWatermarkingConfig(5, key)
        made = config.construct_processor(VOCABULARY, "cpu")
        return made, lambda ids: {"g_values": made.compute_g_values(torch.tensor([ids]))[0].numpy()}
    if label == "KGW":
        config = transformers.WatermarkingConfig(hashing_key=key)
        model = transformers.LlamaConfig(vocab_size=VOCABULARY)
        reader = transformers.WatermarkDetector(model, "cpu", config)
        made = config.construct_processor(VOCABULARY, "cpu")
        return made, lambda ids: vars(reader(torch.tensor([ids]), return_dict=True))
    prefix = "DualKeyGumbel" if "two" in label else "Gumbel"
    writer = getattr(watermarking, f"{prefix}Watermarker")(key)
    reader = getattr(watermarking, f"{prefix}WatermarkDetector")(key)

    def sample(ids, logits):
        drawn = writer.sample(logits, ids[:, -4:], lambda it: it.exp().multinomial(1)[:, 0])
        return torch.full_like(logits, -torch.inf).scatter_(1, drawn.token_ids[:, None], 0)

    def read(ids):
        found = reader.detect(ids)
        return {name: getattr(found, name) for name in ("score", "p_value", "num_scored_tokens")}

    return sample, read


def agreement(count=6, length=80):
    import torch

    model = load_model(SMALL)
    chats = [[{"role": "user", "content": prompt}] for prompt in bundled_prompts()[:count]]
    model.tokenizer.padding_side = "left"
    inputs = model.tokenizer.apply_chat_template(
        chats, add_generation_prompt=True, padding=True, return_tensors="pt"
    )
    for label in MARKS:
        torch.manual_seed(0)
        (write, read), key = peer(label), profile(label)
        options = {"do_sample": True, "top_k": 0, "min_new_tokens": length}
        output = model.model.generate(
            **inputs, logits_processor=[write], max_new_tokens=length, **options
        )
        gaps, found = [], []
        for ids in output[:, -length:].tolist():
            ours, theirs = key.scheme.original_scores(key.keys, ids), read(ids)
            gaps += [np.max(abs(ours[n] - theirs[n]) / (abs(theirs[n]) + 1e-300)) for n in ours]
            found.append(Detector(key).detect(model.decode(ids)).log10_p)
        print(f"{label}: largest relative gap {max(gaps):.1e}; log10 p {np.round(found, 1)}")


def false_positives(count=2000, keys=100):
    texts = human_passages(count, min_chars=200, max_chars=4000, seed=0)
    for label in MARKS:
        ours, whole = [], []
        for number, text in enumerate(texts):
            key = profile(label, number % keys)
            ours.append(10 ** Detector(key).detect(text).log10_p)
            whole.append(np.exp(key.scheme.tested(key.keys, key.tokenizer.encode(text)).log_p))
        for name, p in (("verdict", np.array(ours)), ("uncorrected", np.array(whole))):
            print(label, name, {alpha: int((p < alpha).sum()) for alpha in (0.1, 0.01, 3.17e-5)})


def tokens_a_second(call, texts):
    call(texts[0])
    start = time.perf_counter()
    for ids in texts[1:]:
        call(ids)
    return sum(map(len, texts[1:])) / (time.perf_counter() - start)


def speed():
    passages = human_passages(40, min_chars=2000, max_chars=2000, seed=0)
    texts = [profile("KGW").tokenizer.encode(text)[:300] for text in passages]
    for label in MARKS:
        key = profile(label)
        ours = tokens_a_second(partial(key.scheme.examine, key.keys), texts)
        theirs = tokens_a_second(peer(label)[1], [ids.tolist() for ids in texts])
        print(f"{label}: {ours:,.0f} tokens/s, against {theirs:,.0f}")


{"agreement": agreement, "false-positives": false_positives, "speed": speed}[sys.argv[1]]()
