"""Replies under five keys of one scheme, for the benchmarks of the default mark."""

from dataclasses import asdict
from functools import cache
from zlib import crc32

from benchmarks.common.cells import share
from benchmarks.common.keys import SMALL
from benchmarks.common.workspace import kept
from countermark import Detector, Profile, load_model
from countermark.engines.sampling import row_seeds
from countermark.schemes.interfaces import Goal

KEYS = 5
# The default, and the one that it is compared with.
SCHEMES = ("words", "gumbel")
BATCH = 128


@cache
def five_keys(scheme):
    """All SmolLM2 models share one tokenizer, so these serve each of them."""
    secrets = (f"{scheme} {number:40}".encode() for number in range(KEYS))
    return [Profile.create(scheme, model=SMALL, scheme=scheme, secret=it) for it in secrets]


@cache
def _model(name):
    """In bfloat16, as a GPU would run it."""
    model = load_model(name)
    model.model.bfloat16()
    return model


def _batch(job, name, scheme, rows, sampling, within):
    model, markers = _model(name), None
    numbers, prompts, keys = zip(*rows, strict=True)
    if scheme:
        goal = Goal(within=within, end_tokens=tuple(model.end_tokens))
        own = [profile.marker(goal) for profile in five_keys(scheme)]
        markers = [own[key] for key in keys]
    seeds = row_seeds(crc32(job.encode()), numbers)
    written = model.complete(prompts, sampling, seeds, marker=markers, log_probabilities=True)
    return [asdict(reply) | {"key": key} for reply, key in zip(written, keys, strict=True)]


def replies(job, model, scheme, prompts, sampling, *, within=None, keys=None):
    """One attempt for each prompt, unmarked if `scheme` is None. The keys take turns by default.

    They are kept under runs/five-keys/JOB, which must be deleted when the marker changes.
    """
    keys = keys or [number % KEYS for number in range(len(prompts))]
    rows = list(zip(range(len(prompts)), prompts, keys, strict=True))
    name = f"five-keys/{job}/{model.rpartition('/')[2]}-{scheme}-{within}-{len(rows)}"
    batches = (
        kept(f"{name}-{at}", _batch, job, model, scheme, rows[at : at + BATCH], sampling, within)
        for at in range(0, len(rows), BATCH)
    )
    return [reply for batch in batches for reply in batch]


def opening(reply, length):
    return five_keys(SCHEMES[0])[0].tokenizer.decode(reply["tokens"][:length])


def detections(scheme, written, texts):
    """Each text, searched for the key that wrote its reply."""
    detectors = [Detector(profile) for profile in five_keys(scheme)]
    return [detectors[it["key"]].detect(text) for it, text in zip(written, texts, strict=True)]


def with_worst_key(written, outcomes):
    """The share of true outcomes, and in brackets the lowest share under one key."""
    by_key = {}
    for reply, outcome in zip(written, outcomes, strict=True):
        by_key.setdefault(reply["key"], []).append(outcome)
    worst = min(by_key.values(), key=lambda own: sum(own) / len(own), default=[])
    return f"{share(outcomes)} ({share(worst, 0)})" if by_key else ""
