"""Reading the marks that vLLM and transformers write."""

import math
import random
from dataclasses import replace
from functools import cache, partial

import numpy as np

from benchmarks.common.benchmark import benchmark
from benchmarks.common.cells import THRESHOLD, below, significant
from benchmarks.common.corpora import human_passages
from benchmarks.common.environments import call_in
from benchmarks.common.keys import SMALL
from benchmarks.common.timing import seconds
from benchmarks.common.workspace import kept
from countermark import Detector, Profile, load_model
from countermark.generation.prompts import bundled_prompts
from countermark.schemes.foreign.base import ForeignScheme
from countermark.schemes.foreign.transformers_synthid import TransformersSynthId

KGW, SYNTHID = "transformers KGW", "transformers SynthID"
MARKS = {
    "vLLM, one key": ("vllm-gumbel", {}),
    "vLLM, two keys": ("vllm-gumbel", {"algorithm": "dual_key_gumbel"}),
    KGW: ("transformers-kgw", {}),
    SYNTHID: ("transformers-synthid", {}),
}


def _their_key(label, seed, layers=30):
    """SynthID's is a list of small numbers, as in transformers' examples, so lists overlap."""
    rng = random.Random(seed)
    return rng.sample(range(1000), layers) if label == SYNTHID else rng.getrandbits(63)


@cache
def _profile(label, seed=0):
    scheme, settings = MARKS[label]
    secret = str(_their_key(label, seed)).encode()
    if seed:
        return replace(_profile(label), keys=_profile(label).scheme.keys_from(secret))
    return Profile.create("theirs", model=SMALL, scheme=scheme, settings=settings, secret=secret)


def _peer(label, vocabulary):
    """The other tool's logits processor, and its detector as a function of token ids."""
    import torch
    import transformers
    from vllm.v1 import watermarking

    key = _their_key(label, 0)
    if label == SYNTHID:
        config = transformers.SynthIDTextWatermarkingConfig(5, key)
        made = config.construct_processor(vocabulary, "cpu")
        return made, lambda ids: {"g_values": made.compute_g_values(torch.tensor([ids]))[0].numpy()}
    if label == KGW:
        config = transformers.WatermarkingConfig(hashing_key=key)
        model = transformers.LlamaConfig(vocab_size=vocabulary)
        reader = transformers.WatermarkDetector(model, "cpu", config)
        made = config.construct_processor(vocabulary, "cpu")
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


def _sampled(model, count, length, **options):
    """The token ids of replies that transformers' own `generate` draws at temperature 1."""
    import torch

    torch.manual_seed(0)
    chats = [[{"role": "user", "content": prompt}] for prompt in bundled_prompts()[:count]]
    model.tokenizer.padding_side = "left"
    inputs = model.tokenizer.apply_chat_template(
        chats, add_generation_prompt=True, padding=True, return_tensors="pt"
    )
    options |= {"do_sample": True, "top_k": 0, "min_new_tokens": length, "max_new_tokens": length}
    return model.model.generate(**inputs, **options)[:, -length:].tolist()


def _tokens_a_second(call, texts):
    call(texts[0])
    return significant(sum(map(len, texts[1:])) / sum(seconds(call, it) for it in texts[1:]), 3)


def _beside_peers(replies, timed_texts):
    """For each mark: the largest gap, the count found, our speed and the other tool's."""
    import torch

    torch.set_num_threads(1)
    model, cells = load_model(SMALL), {}
    texts = [_profile(KGW).tokenizer.encode(it)[:300] for it in human_passages(timed_texts, 2000)]
    for label in MARKS:
        (write, read), key = _peer(label, model.model.config.vocab_size), _profile(label)
        gaps, found = [], 0
        for ids in _sampled(model, replies, 80, logits_processor=[write]):
            ours, theirs = key.scheme.original_scores(key.keys, ids), read(ids)
            gaps += [np.max(abs(ours[n] - theirs[n]) / (abs(theirs[n]) + 1e-300)) for n in ours]
            found += Detector(key).detect(model.decode(ids)).marked
        cells[label] = [
            f"{max(gaps):.2g}",
            f"{found}/{replies}",
            _tokens_a_second(partial(key.scheme.examine, key.keys), texts),
            _tokens_a_second(read, [ids.tolist() for ids in texts]),
        ]
    return cells


@benchmark(
    found="Mark | Largest relative gap from their scores | Found | Human text at p < 0.1"
    " | at 0.01 | at 3.17e-5 | Tokens a second | Their detector",
    quick={"replies": 1, "human": 4, "keys": 2, "timed_texts": 2},
)
def other_tools(replies=6, human=2000, keys=100, timed_texts=40):
    """Our detectors beside vLLM's and transformers'. It installs vLLM's wheel under runs/."""
    texts, rows = human_passages(human, 200, 4000), []
    for label, cells in call_in("peers", _beside_peers, replies, timed_texts).items():
        found = (Detector(_profile(label, n % keys)).detect(text) for n, text in enumerate(texts))
        flagged = below((it.log10_p for it in found), (0.1, 0.01, THRESHOLD))
        rows.append([label, *cells[:2], *flagged, *cells[2:]])
    return {"found": rows}


@benchmark(
    flagged="Texts | Pairs | Flagged | By a test that assumes no shared number",
    quick={"replies": 2, "strangers": 3},
)
def synthid_lists(replies=24, strangers=400, layers=9):
    """Real SynthID replies, tested under strangers' lists of keys that may overlap the writer's."""
    from transformers import SynthIDTextWatermarkingConfig

    def write():
        config = SynthIDTextWatermarkingConfig(5, _their_key(SYNTHID, 0, layers))
        return _sampled(load_model(SMALL), replies, 100, watermarking_config=config)

    scheme, ids = TransformersSynthId(), np.array(kept(f"synthid/{replies}-{layers}", write))
    lists = (_their_key(SYNTHID, seed + 1, layers) for seed in range(strangers))
    keys, rows = [scheme.keys_from(str(numbers).encode()) for numbers in lists], []
    for label, texts in (("Each reply", ids), ("The replies joined", [ids.ravel()])):
        flagged = (
            sum(test(scheme, key, it).log_p < math.log(THRESHOLD) for key in keys for it in texts)
            for test in (TransformersSynthId.examine, ForeignScheme.examine)
        )
        rows.append([label, len(texts) * strangers, *flagged])
    return {"flagged": rows}
