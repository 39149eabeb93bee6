"""Payloads on the real model: the best guess, a list of a million issued, and decoding time."""

import statistics
import time
from random import Random

from corpus import sources
from shared_runs import KEYS, PAYLOAD, replies, share

from countermark import Detector
from countermark.detection.token_search import TokenSearch
from countermark.evaluation.edits import EDITS

for name in ("gumbel", "mpac"):
    key, guessed = KEYS[name].with_payload_bits(32), []
    for reply in replies("payload", key, payload=PAYLOAD):
        search = TokenSearch(key.readings[32], key.tokenizer.encode(reply.text))
        guessed.append(search.keyed.ring.payload(search.whole.message).hex == PAYLOAD)
    print(name, "best guess is right:", share(guessed))

key, rng = KEYS["gumbel"].with_payload_bits(32), Random(0)
steered = replies("payload-steered", key, prompts=slice(200), within=200, payload=PAYLOAD)
first = int(PAYLOAD, 16) - 500_000
listed = Detector(key, issued=(f"{value:08x}" for value in range(first, first + 1_000_000)))
edited = [EDITS["edit 10% of words"](reply.text, rng, sources()["bible"]) for reply in steered]
for label, detector, texts in (
    ("unedited, no list", Detector(key), [reply.text for reply in steered]),
    ("10% edited, no list", Detector(key), edited),
    ("10% edited, a million issued", listed, edited),
):
    named, seconds = [], []
    for text in texts:
        start = time.perf_counter()
        named.append(detector.detect(text).payload)
        seconds.append(time.perf_counter() - start)
    wrong = sum(payload not in (None, PAYLOAD) for payload in named)
    timing = f"median {1000 * statistics.median(seconds):.1f} ms"
    print(f"{label}: named {share([it == PAYLOAD for it in named])}, {wrong} wrong, {timing}")
