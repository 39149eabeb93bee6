"""How often a wrong payload is named: on the toy model for volume, and on human text."""

import sys
from collections import Counter
from dataclasses import replace
from pathlib import Path
from random import Random

from corpus import human_passages
from shared_runs import KEYS

from countermark import Detector
from countermark.evaluation.edits import EDITS

sys.path.append(str(Path(__file__).parents[1] / "tests"))
import toy

rng, filler = Random(0), toy.text(None, 2000)
for scheme, bits, spread in (("gumbel", 32, 4), ("gumbel", 16, 6), ("mpac", 8, 2)):
    outcomes = Counter()
    for secret in range(100):
        # Lengths around the least that can be read, where mistakes are likeliest.
        key = toy.profile(scheme, secret).with_payload_bits(bits)
        payload, detector = f"{rng.getrandbits(bits):0{bits // 4}x}", Detector(key)
        length = rng.randrange(40, 240)
        for text in toy.texts(key, length, rows=25, seed=secret, spread=spread, payload=payload):
            edits = (EDITS[f"edit {share}% of words"](text, rng, filler) for share in (10, 30))
            for found in map(detector.detect, (text, *edits)):
                named = "right" if found.payload == payload else "wrong"
                outcomes[named if found.payload else found.verdict] += 1
    print(scheme, bits, "bits:", dict(outcomes), "wrong:", outcomes["wrong"], flush=True)

for label, first in (("complete", 0), ("that lacks the true payload", 1)):
    outcomes = Counter()
    for secret in range(40):
        key = toy.profile("gumbel", secret).with_payload_bits(24)
        detector = Detector(key, issued=(f"{value:06x}" for value in range(first, 20_000)))
        length = rng.randrange(40, 160)
        for text in toy.texts(key, length, rows=50, seed=secret, spread=4, payload="000000"):
            for found in map(
                detector.detect, (text, EDITS["edit 10% of words"](text, rng, filler))
            ):
                named = "right" if found.payload == "000000" else "wrong"
                outcomes[named if found.payload else found.verdict] += 1
    print(f"24 bits, a list {label}:", dict(outcomes), "wrong:", outcomes["wrong"], flush=True)

key, outcomes = KEYS["gumbel"].with_payload_bits(32), Counter()
for passage in human_passages(100_000, min_chars=100, max_chars=800, seed=2):
    found = Detector(replace(key, keys=(rng.randbytes(32), rng.randbytes(32)))).detect(passage)
    outcomes["payload" if found.payload else found.verdict] += 1
print("human passages, 32 bits:", dict(outcomes), "payloads named:", outcomes["payload"])
