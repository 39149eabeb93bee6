"""What `detect` costs on unmarked text, for each payload length that a key may declare."""

import statistics
import time

from corpus import human_passages
from shared_runs import KEYS

from countermark import Detector

key = KEYS["gumbel"]
passages = human_passages(30, min_chars=16_000, max_chars=16_000, seed=0)
tokens = list(map(key.tokenizer.encode, passages))
for bits in (0, 8, 12, 16, 20, 32, 48, 64):
    detector, medians = Detector(key.with_payload_bits(bits) if bits else key), []
    for length, count in ((100, 30), (300, 30), (3000, 7)):
        seconds = []
        for ids in tokens[:count]:
            text = key.tokenizer.decode(ids[:length].tolist())
            start = time.perf_counter()
            detector.detect(text)
            seconds.append(time.perf_counter() - start)
        medians.append(f"{length} tokens {1000 * statistics.median(seconds):.1f} ms")
    print(f"{bits} bits:", ", ".join(medians), flush=True)
