"""The speed of schemes that have kernels of their own."""

from functools import partial
from random import Random

import numpy as np

from benchmarks.common.benchmark import benchmark
from benchmarks.common.corpora import corpus, human_passages
from benchmarks.common.edits import type_edits
from benchmarks.common.keys import key
from benchmarks.common.synthetic import synthetic_texts
from benchmarks.common.timing import median_seconds, seconds
from countermark import Detector
from countermark.schemes.interfaces import Goal
from countermark.schemes.payload import Payload


def _detecting(name, texts):
    took = 1000 * median_seconds(Detector(key(name)).detect, texts)
    return f"{took:.{1 if took < 10 else 0}f} ms"


def _stepping(name, rng):
    history, seeds = rng.integers(50_000, size=(1, 100)), np.zeros(1, np.uint64)
    marker, logits = key(name).marker(Goal()), 3 * rng.standard_normal((31, 1, 151_936), np.float32)
    return f"{1000 * median_seconds(lambda row: marker.step(history, row, seeds), logits):.2f}"


@benchmark(times="Job | Time", quick={"texts": 2})
def scheme_speed(texts=11):
    """The median time of detection and of one marking step, for `kth`, `semstamp` and `sweet`."""
    rng, marked = np.random.default_rng(0), synthetic_texts(key("kth"), texts, 200)
    long, short = human_passages(texts, 90_000), human_passages(texts, 1500)
    steps = ", ".join(_stepping(name, rng) for name in ("kth", "sweet", "kth-its"))
    return {
        "times": [
            [
                "Detect `kth`, key length 256: 200 marked tokens, with their span",
                _detecting("kth", marked),
            ],
            ["The same in 90,000 characters of human text", _detecting("kth", long)],
            ["Detect `semstamp` in 1,500 characters", _detecting("semstamp", short)],
            [
                "Mark one step at vocabulary 151,936: `kth`, `sweet`, `kth` with `its`",
                f"{steps} ms",
            ],
        ]
    }


def _fastest(call, *arguments):
    return min(seconds(call, *arguments, cpu=True) for _ in range(3))


def _character_cells(profile, text):
    """These call the scheme itself, to leave out the fixed costs of `mark` and `detect`."""
    scheme, own, rng = profile.scheme, profile.keys[0], Random(0)
    payload = Payload(rng.getrandbits(64), 64)
    read, misread = partial(scheme.read, own), partial(scheme.read, bytes(32))

    def embed(cover):
        return "".join(scheme.embed(own, [cover], payload))

    marked = embed(text)
    jobs = [(embed, text), (read, marked), (read, type_edits(marked, 0.01, rng))]
    jobs += [(misread, marked), (read, text + "\u2019")]
    rates = (round(len(text) / _fastest(*job) / 1e6) for job in jobs)
    return [*rates, f"{1000 * _fastest(misread, marked[:1500]):.1f} ms"]


@benchmark(
    rates=" | Embed | Read | Read, 1% of words edited | Read, wrong key | Read, unmarked"
    " | Wrong key, 1,500 characters",
    quick={"characters": 20_000},
)
def character_speed(characters=None):
    """Million characters a second for each character mark, on the King James Bible."""
    text = corpus("bible")[:characters]
    names = {"Fountain": "homoglyph", "Spaces only": "spaces-only", "Positional": "positional"}
    names |= {"`whitesteg`": "whitesteg", "`unispach`": "unispach"}
    return {"rates": [[label, *_character_cells(key(it), text)] for label, it in names.items()]}
