"""How often a payload in generated text is named, and how often a wrong one is."""

import statistics
from collections import Counter
from random import Random

from benchmarks.common.benchmark import TOTALS, benchmark
from benchmarks.common.cells import mean_of, rate_of, share
from benchmarks.common.corpora import corpus, human_passages
from benchmarks.common.keys import PAYLOAD, key, random_payload, rekeyed
from benchmarks.common.replies import at, evaluated_in_full, replies
from benchmarks.common.synthetic import synthetic_texts
from benchmarks.common.timing import timed
from countermark import Detector
from countermark.evaluation.edits import EDITS
from countermark.evaluation.plan import Arm
from countermark.schemes.tokens.search import Hypothesis, search_tokens


def _best_guess(profile, text):
    """The likeliest payload, which a detector withholds unless its error bound is met."""
    search = search_tokens(Hypothesis(profile.keyed(32)), profile.tokenizer.encode(text))
    return search.hypothesis.keyed.code.payload(search.whole.message).hex


@benchmark(
    found="Mark | Replies | NLL | Best guess right | Found | Payload named",
    edited="List of issued payloads | Payload named | Time to detect and decode",
    totals=TOTALS,
    quick={"count": 2, "steered": 2, "issued": 1000},
)
def payloads(count=300, steered=200, issued=1_000_000):
    """A 32-bit payload on the real model, with and without steering and a list of those issued."""
    rows, wrong = [], 0
    for label, name, within, size in (
        ("`mpac`, δ 2, 200 tokens", "mpac", None, count),
        ("`gumbel`, 200 tokens", "gumbel", None, count),
        ("`gumbel --within 200`", "gumbel", 200, steered),
        ("`gumbel --within 100`", "gumbel", 100, steered),
    ):
        profile, length = key(name, payload_bits=32), within or 200
        arms = [Arm(profile, within, PAYLOAD)]
        [report] = evaluated_in_full(f"payloads-{name}-{within or 0}", arms, size, length=length)
        row, unsteered = (
            at(report, length),
            [] if within else replies(profile, size, payload=PAYLOAD),
        )
        guessed = share(_best_guess(profile, reply.text) == PAYLOAD for reply in unsteered)
        found, named = rate_of(row["esr"]), rate_of(row["payload_named"])
        rows.append([label, size, mean_of(row["nll"]), guessed, found, named])
        wrong += round(row["payload_wrong"]["value"] * row["reached"])

    profile, rng, edited = key("gumbel", payload_bits=32), Random(0), []
    written = replies(profile, steered, within=200, payload=PAYLOAD)
    texts = [EDITS["edit 10% of words"](reply.text, rng, corpus("bible")) for reply in written]
    first = int(PAYLOAD, 16) - issued // 2
    for size in (0, issued):
        detector = Detector(profile, issued=(f"{first + n:08x}" for n in range(size)))
        found, times = zip(*(timed(detector.detect, text) for text in texts), strict=True)
        wrong += sum(it.payload not in (None, PAYLOAD) for it in found)
        named = share(it.payload == PAYLOAD for it in found)
        edited.append([size or "None", named, f"{1000 * statistics.median(times):.0f} ms"])
    return {"found": rows, "edited": edited, "totals": [["Wrong payloads named", wrong]]}


def _tally(detector, texts, payload, shares, rng):
    """What is named in each text as written, and with each share of its words edited."""
    edits, filler = [EDITS[f"edit {it}% of words"] for it in shares], " ".join(texts)
    versions = [*texts, *(edit(text, rng, filler) for text in texts for edit in edits)]
    named = (found.payload for found in detector.detect_many(versions))
    return Counter(it and ("right" if it == payload else "wrong") for it in named)


def _open_search(name, bits, spread, keys, rng):
    tally = Counter()
    for seed in range(keys):
        profile, payload = rekeyed(key(name, payload_bits=bits), rng), random_payload(bits, rng)
        # Lengths lie around the least that can be read, where mistakes are likeliest.
        options = {"seed": seed, "spread": spread, "payload": payload}
        texts = synthetic_texts(profile, 25, rng.randrange(40, 240), **options)
        tally += _tally(Detector(profile), texts, payload, (10, 30), rng)
    return tally


def _listed_search(issued, keys, rng):
    tally = Counter()
    for seed in range(keys):
        profile = rekeyed(key("gumbel", payload_bits=24), rng)
        options = {"seed": seed, "spread": 4, "payload": "000000"}
        texts = synthetic_texts(profile, 50, rng.randrange(40, 160), **options)
        detector = Detector(profile, issued=(f"{value:06x}" for value in issued))
        tally += _tally(detector, texts, "000000", (10,), rng)
    return tally


@benchmark(
    named="Trial | Texts | Named rightly | Named wrongly",
    quick={"keys": 1, "listed_keys": 1, "issued": 100, "human": 10},
)
def wrong_payloads(keys=100, listed_keys=40, issued=20_000, human=100_000):
    """How often a wrong payload is named, on a toy model for volume and on human text."""
    rng = Random(0)
    gumbel = _open_search("gumbel", 32, 4, keys, rng) + _open_search("gumbel", 16, 6, keys, rng)
    complete, lacking = (_listed_search(range(first, issued), listed_keys, rng) for first in (0, 1))
    tallies = {
        "Toy model, `gumbel` with 16 and 32 bits; 0, 10 and 30% of words edited": gumbel,
        "The same, `mpac` with 8 bits": _open_search("mpac", 8, 2, keys, rng),
        f"Toy model, 24 bits and a list of {issued:,}; 0 and 10% edited": complete,
        "The same, with the true payload missing from the list": lacking,
    }
    rows = [[label, it.total(), it["right"], it["wrong"]] for label, it in tallies.items()]
    profile, texts = key("gumbel", payload_bits=32), human_passages(human, 100, 800, seed=2)
    named = sum(bool(Detector(rekeyed(profile, rng)).detect(text).payload) for text in texts)
    rows.append(["Human passages of 100 to 800 characters, each under a new key", human, "", named])
    return {"named": rows}
