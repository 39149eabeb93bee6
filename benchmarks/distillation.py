"""distilgpt2 distilled under three keys, beside a control tuned on the same text with no mark.

    python benchmarks/distillation.py [ARM...]

Each arm's samples are kept under runs/distillation, so an interrupted run resumes.
"""

import json
import shutil
import sys
from functools import partial
from itertools import pairwise
from pathlib import Path
from statistics import fmean, median
from unittest import mock

from countermark import Detector, Profile, distill, generate, load_model
from countermark.engines.sampling import Sampling
from countermark.engines.scoring import next_token_logs
from countermark.generation.prompts import bundled_prompts
from countermark.training import distillation, material
from countermark.training.finetune import train
from countermark.training.settings import Training

BASE = "distilbert/distilgpt2"
OUT = Path("runs/distillation")
KEYS = ("first", "second", "third")
FULL_LENGTH = Sampling(200, 200, temperature=1.0)


def key(name, **settings):
    # The secret is the name, so that runs repeat. Never mark real text like this.
    secret = name.encode().ljust(40)
    return Profile.create(name, model=BASE, scheme="kgw", settings=settings, secret=secret)


def kept(name, make):
    path = OUT / f"{name}.json"
    if not path.exists():
        OUT.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(make()))
    return json.loads(path.read_text())


def by_logits(name, folder, **options):
    # The model's own text is the same under every key, so it is written once.
    write = material.own_blocks
    with mock.patch.object(material, "own_blocks", lambda *it: kept("blocks", partial(write, *it))):
        return distill(key(name), folder, **options).samples


def by_samples(folder, replies):
    strong = key("first", delta=6)

    def write():
        prompts = (bundled_prompts()[:900] * replies)[:replies]
        return [it.text for it in generate(strong, prompts, seed=0, **vars(FULL_LENGTH))]

    texts = kept(f"marked-{replies}", write)
    options = {"method": "samples", "texts": texts, "tokens": 200 * replies, "batch_size": 2}
    return distill(strong, folder, **options).samples


def control(folder):
    """As many steps on the same text, with the ordinary loss."""
    model = load_model(BASE)
    training = Training(
        learning_rate=distillation.FITTED_LORA_RATE,
        batch_size=distillation.FITTED_BATCH,
        lora_rank=distillation.LORA_RANK,
        max_steps=distillation.FITTED_STEPS,
    )
    train(model, json.loads((OUT / "blocks.json").read_text()), training)
    numbers = range(-distillation.CHECKS, 0)
    written = material.replies(model, bundled_prompts(), numbers, FULL_LENGTH, seed=0)
    return [reply.text for _, reply in written]


ARMS = {name: partial(by_logits, name) for name in KEYS} | {
    "control": control,
    "samples": partial(by_samples, replies=64),
}
# These run only when named. The last takes hours on a CPU.
LONG_ARMS = {
    "full": partial(by_logits, "first", lora_rank=0),
    "many-samples": partial(by_samples, replies=5000),
}


def quality(samples):
    """The base model's mean negative log-likelihood a token, and the share of distinct pairs."""
    model = load_model(BASE)
    rows = [model.tokenizer.encode(text) for text in samples]
    logs = [own for row in rows for _, piece in next_token_logs(model, [], row) for own in piece]
    pairs = [len(set(pairwise(row))) / (len(row) - 1) for row in rows]
    return {"nll": round(-fmean(logs), 2), "distinct pairs": round(fmean(pairs), 2)}


def main(arms):
    for arm in arms:
        if not (OUT / f"{arm}.json").exists():
            shutil.rmtree(OUT / arm, ignore_errors=True)
        samples = kept(arm, partial((ARMS | LONG_ARMS)[arm], OUT / arm))
        row = {"arm": arm}
        for name in KEYS:
            found = Detector(key(name)).detect_many(samples)
            middle = median(it.log10_p for it in found)
            row[name] = f"{sum(it.marked for it in found)}/{len(found)}, median {middle:.1f}"
        print(json.dumps(row | kept(f"{arm}-quality", partial(quality, samples))), flush=True)


if __name__ == "__main__":
    main(sys.argv[1:] or ARMS)
