"""How often a reply names its recipient, and what a record of recipients costs a scan."""

import statistics
from dataclasses import replace
from random import Random

from benchmarks.common.benchmark import TOTALS, benchmark
from benchmarks.common.cells import estimated, rate_and_interval
from benchmarks.common.corpora import corpus, human_passages
from benchmarks.common.keys import key
from benchmarks.common.timing import seconds
from benchmarks.common.workspace import kept
from countermark import Detector, generate
from countermark.evaluation.edits import EDITS
from countermark.generation.prompts import bundled_prompts
from countermark.keys.recipients import Recipients

LENGTH = 200


def _with_customers(count):
    profile = replace(key("words"), recipients=Recipients())
    profile.add_recipients(f"customer {number}" for number in range(count))
    return profile


def _written(profile, names):
    """A reply of full length for each name, or for nobody where that is None."""
    prompts, lengths = bundled_prompts()[: len(names)], {"min_tokens": LENGTH, "max_tokens": LENGTH}
    replies = generate(profile, prompts, recipient=names, seed=0, batch_size=100, **lengths)
    return [reply.text for reply in replies]


def _rate(outcomes):
    return rate_and_interval(estimated(outcomes))


def _speed(bare, recorded, texts):
    """The speed with a record over that without: the median of several turns, by CPU time."""
    turns = [
        [seconds(it.detect_many, texts, cpu=True) for it in (bare, recorded)] for _ in range(5)
    ]
    return f"{statistics.median(without / with_record for without, with_record in turns):.2f}"


@benchmark(
    named="Text | Found, no recipient | Found, for a recipient | Named | Number, with no record",
    totals=TOTALS,
    quick={"count": 2, "plain_count": 2, "customers": 100, "posts": 50},
)
def recipients(count=200, plain_count=50, customers=10_000, posts=2000):
    """One of many customers, named from an unsteered reply of the real model."""
    profile, rng = _with_customers(customers), Random(0)
    names = [f"customer {rng.randrange(customers)}" for _ in range(count)]
    numbered = kept(f"recipients/named-{count}", _written, profile, names)
    plain = kept(f"recipients/plain-{plain_count}", _written, profile, [None] * plain_count)
    detector, bare = Detector(profile), Detector(_with_customers(0))
    around, tokenizer = human_passages(2, 1500, 1500), profile.tokenizer
    handlings = {
        f"{LENGTH} tokens": lambda text: text,
        "Its first 100 tokens": lambda text: tokenizer.decode(
            tokenizer.encode(text)[:100].tolist()
        ),
        "Amid 3,000 characters by people": lambda text: f"{around[0]}\n\n{text}\n\n{around[1]}",
        "Without its first 20 words": lambda text: text.split(maxsplit=20)[-1],
        "10% of words edited": lambda text: EDITS["edit 10% of words"](text, rng, corpus("bible")),
    }
    rows, wrong, differing = [], 0, 0
    for label, handled in handlings.items():
        texts = list(map(handled, numbered))
        found, unrecorded = detector.detect_many(texts), bare.detect_many(texts)
        unnamed = detector.detect_many(map(handled, plain))
        numbers = list(map(profile.payload_for, names))
        for it, number in zip(
            [*found, *unrecorded, *unnamed], numbers * 2 + [None] * plain_count, strict=True
        ):
            wrong += any(span.payload not in (None, number) for span in it.spans)
        differing += sum(a.log10_p != b.log10_p for a, b in zip(found, unrecorded, strict=True))
        outcomes = (
            (it.marked for it in unnamed),
            (it.marked for it in found),
            (it.recipient == name for it, name in zip(found, names, strict=True)),
            (it.payload == number for it, number in zip(unrecorded, numbers, strict=True)),
        )
        rows.append([label, *map(_rate, outcomes)])
    each = seconds(detector.detect_many, numbered[:50], cpu=True) / min(count, 50)
    totals = [
        [f"Wrong numbers or names, in {(2 * count + plain_count) * len(rows):,} detections", wrong],
        ["p-values that the record changed", differing],
        [
            "Speed on people's posts with the record, over that with none",
            _speed(bare, detector, human_passages(posts, 100, 800)),
        ],
        ["CPU time to name a reply's recipient", f"{1000 * each:.0f} ms"],
    ]
    return {"named": rows, "totals": totals}
