"""One marking step on the CPU beside transformers' KGW processor, each called as generate does."""

import statistics
import time
from dataclasses import replace

import torch
from shared_runs import KEYS
from transformers import WatermarkingConfig

from countermark.engines.marker import Marker
from countermark.engines.transformers_hook import MarkProcessor
from countermark.schemes import make_scheme

VOCABULARY, PROMPT, HISTORY = 151_936, 40, 100


def median_microseconds(processor, batch, repeats):
    """Logits and history are new each time, and are made outside the timed part."""
    generator, seconds = torch.Generator().manual_seed(0), []
    processor(torch.ones(batch, PROMPT, dtype=torch.long), torch.zeros(batch, VOCABULARY))
    for _ in range(repeats):
        history = torch.randint(VOCABULARY, (batch, PROMPT + HISTORY), generator=generator)
        logits = 3 * torch.randn(batch, VOCABULARY, generator=generator)
        start = time.perf_counter()
        processor(history, logits)
        seconds.append(time.perf_counter() - start)
    return 1e6 * statistics.median(seconds)


def ours(key, **options):
    return MarkProcessor(Marker(key, **options), in_place=True)


def theirs(**settings):
    return WatermarkingConfig(**settings).construct_processor(VOCABULARY, "cpu")


def kgw(hashing):
    return replace(KEYS["kgw"], scheme=make_scheme("kgw", {"hashing": hashing}))


for batch, repeats in ((1, 300), (32, 30)):
    peer = median_microseconds(theirs(), batch, repeats)
    print(f"batch {batch}: transformers KGW {peer:,.0f} µs")
    steps = {name: ours(KEYS[name]) for name in ("gumbel", "nested", "kgw", "hllmw", "mpac")}
    steps["kgw minhash"] = ours(kgw("minhash"))
    steps["gumbel, steered"] = ours(KEYS["gumbel"], within=200)
    steps["floor: read and write"] = lambda history, logits: logits.add_(1)
    for name, processor in steps.items():
        own = median_microseconds(processor, batch, repeats)
        print(f"  {name:22} {own:8,.0f} µs  {peer / own:5.1f}x")
    peer = median_microseconds(theirs(seeding_scheme="selfhash", context_width=4), batch, 3)
    own = median_microseconds(ours(kgw("selfhash")), batch, repeats)
    print(f"  {'kgw selfhash':22} {own:8,.0f} µs  {peer / own:5.1f}x of theirs, {peer:,.0f} µs")
