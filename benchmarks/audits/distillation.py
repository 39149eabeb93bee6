"""A mark distilled into a model's weights, and found in its plain samples."""

import shutil
from functools import partial
from itertools import pairwise
from statistics import fmean, median
from unittest.mock import patch

from benchmarks.common.benchmark import benchmark
from benchmarks.common.cells import count_of, share
from benchmarks.common.keys import DISTILGPT2
from benchmarks.common.workspace import kept, runs
from countermark import Detector, Profile, distill, generate, load_model
from countermark.engines.sampling import Sampling
from countermark.generation.prompts import bundled_prompts

KEYS = ("first", "second", "third")
FULL_LENGTH = Sampling(200, 200, temperature=1.0)
BLOCKS = "distillation/blocks"


def _key(name, **settings):
    secret = name.encode().ljust(40)
    return Profile.create(name, model=DISTILGPT2, scheme="kgw", settings=settings, secret=secret)


def _distilled(profile, **options):
    folder = runs("distillation/model")
    shutil.rmtree(folder, ignore_errors=True)
    return distill(profile, folder, **options).samples


def _by_logits(name, **options):
    from countermark.training import finetune

    # The model's own text is the same under every key, so it is written once.
    with patch.object(finetune, "own_blocks", partial(kept, BLOCKS, finetune.own_blocks)):
        return _distilled(_key(name), **options)


def _by_samples(replies):
    strong, prompts = _key("first", delta=6), (bundled_prompts()[:900] * replies)[:replies]
    texts = kept(
        f"distillation/marked-{replies}",
        lambda: [it.text for it in generate(strong, prompts, seed=0, **vars(FULL_LENGTH))],
    )
    return _distilled(strong, method="samples", texts=texts, tokens=200 * replies, batch_size=2)


def _control():
    """As many steps on the text that `_by_logits` kept, with the ordinary loss."""
    from countermark.training import distillation, finetune
    from countermark.training.finetune import train
    from countermark.training.settings import Training

    model = load_model(DISTILGPT2)
    training = Training(
        learning_rate=distillation.FITTED_LORA_RATE,
        batch_size=distillation.FITTED_BATCH,
        lora_rank=distillation.LORA_RANK,
        max_steps=distillation.FITTED_STEPS,
    )
    train(model, kept(BLOCKS, finetune.own_blocks), training)
    numbers = range(-distillation.CHECKS, 0)
    written = finetune.replies(model, bundled_prompts(), numbers, FULL_LENGTH, seed=0)
    return [reply.text for _, reply in written]


def _quality(samples):
    """The base model's mean NLL a token, and the share of neighbouring pairs that are distinct."""
    from countermark.models.scoring import next_token_logs

    model = load_model(DISTILGPT2)
    rows = [model.tokenizer.encode(text) for text in samples]
    logs = [own for row in rows for _, piece in next_token_logs(model, [], row) for own in piece]
    pairs = [len(set(pairwise(row))) / (len(row) - 1) for row in rows]
    return f"{-fmean(logs):.2f}", f"{fmean(pairs):.0%}"


def _row(label, run, name, write):
    samples = kept(f"distillation/{run}", write)
    found = {it: Detector(_key(it)).detect_many(samples) for it in KEYS}
    own = found.pop(name)
    marked = [it.marked for it in own]
    return [
        label,
        f"{count_of(marked)} ({share(marked, 0)})" if any(marked) else count_of(marked),
        f"{median(it.log10_p for it in own):z.1f}",
        count_of(it.marked for results in found.values() for it in results),
        *_quality(samples),
    ]


@benchmark(
    found="Model | Found under the key | Median log10 p | Under two other keys | NLL"
    " | Distinct pairs",
    quick={"keys": 1, "marked_replies": 4},
)
def distillation(keys=3, marked_replies=64, every_weight=False):
    """distilgpt2 distilled under each key, beside a control that is tuned with no mark."""
    labels = ("Distilled, first key", "Second key", "Third key")
    arms = [(labels[n], it, it, partial(_by_logits, it)) for n, it in enumerate(KEYS[:keys])]
    arms.append(
        ("Control: as many steps on the same text, with no mark", "control", "first", _control)
    )
    label = f"`samples` with LoRA, on {200 * marked_replies:,} tokens marked at `delta=6`"
    arms.append((label, f"samples-{marked_replies}", "first", partial(_by_samples, marked_replies)))
    if every_weight:
        arms.append(("`--full`", "full", "first", partial(_by_logits, "first", lora_rank=0)))
    return {"found": [_row(*arm) for arm in arms]}
