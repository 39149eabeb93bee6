"""How often a mark is found after edits, or inside other text."""

import random
import statistics

from benchmarks.common.benchmark import benchmark
from benchmarks.common.cells import mean_of, percent, rate_of, share
from benchmarks.common.corpora import human_passages
from benchmarks.common.keys import PAYLOAD, SMALL, key
from benchmarks.common.replies import at, evaluated_in_full, replies
from countermark import Detector
from countermark.evaluation.edits import EDITS
from countermark.evaluation.plan import Arm


def _rows(reports, edits):
    """The NLL, and the share found as written and after each of `eval`'s named edits."""
    yield ["NLL", *(mean_of(at(report, 200)["nll"]) for report in reports)]
    yield ["Unchanged", *(rate_of(at(report, 200)["esr"]) for report in reports)]
    for edit in edits:
        found = (rate_of(report["robustness"][edit]["esr"]) for report in reports)
        yield [edit[0].upper() + edit[1:], *found]


@benchmark(
    found=" | `gumbel` | `nested` | `kgw` | `hllmw` | `mpac`, 32 bits",
    quick={"count": 2, "paraphrased": 1},
)
def robustness(count=300, paraphrased=40):
    """Five schemes after each kind of edit."""
    arms = [Arm(key(name)) for name in ("gumbel", "nested", "kgw", "hllmw")]
    arms.append(Arm(key("mpac", payload_bits=32), payload=PAYLOAD))
    options = {"robustness": True, "paraphraser": SMALL, "judged": paraphrased}
    reports = evaluated_in_full("robustness", arms, count, **options)
    return {"found": _rows(reports, [*EDITS, "paraphrase"])}


def _known(profile, count, collected):
    """The share of the last sixth's (context, token) pairs that the first replies held."""
    size = profile.scheme.context + 1
    pairs = [
        {tuple(reply.tokens[start : start + size]) for start in range(201 - size)}
        for reply in replies(profile, count)
    ]
    known, new = set().union(*pairs[:collected]), pairs[count * 5 // 6 :]
    return percent(sum(len(own & known) for own in new) / sum(map(len, new)))


@benchmark(found=" | Context 2 | 3, the default | 4", quick={"count": 12})
def context_width(count=300):
    """What each context width survives, and how much of the key it shows to an outsider."""
    profiles = [key(name) for name in ("context-2", "gumbel", "context-4")]
    reports = evaluated_in_full("context_width", [*map(Arm, profiles)], count, robustness=True)
    rows = [*_rows(reports, ["edit 10% of words", "edit 30% of words"])]
    for collected in (count // 12, count * 5 // 6):
        known = (_known(profile, count, collected) for profile in profiles)
        rows.append([f"Known after {200 * collected:,} tokens", *known])
    return {"found": rows}


def _among_human_tokens(profile, passages, rng):
    detector, tokenizer = Detector(profile), profile.tokenizer
    overlaps, named = [], []
    for passage, host in zip(passages, human_passages(len(passages), 30_000), strict=True):
        tokens, cut = tokenizer.encode(host)[:5000].tolist(), rng.randrange(5000)
        before = tokenizer.decode(tokens[:cut]) + "\n\n"
        result = detector.detect(f"{before}{passage}\n\n{tokenizer.decode(tokens[cut:])}")
        marked = set(range(len(before), len(before + passage)))
        reported = {place for span in result.spans for place in range(span.start, span.end)}
        overlaps.append(len(marked & reported) / len(marked | reported))
        named.append(result.payload == PAYLOAD)
    found, overlap = share(it > 0 for it in overlaps), f"{statistics.median(overlaps):.2f}"
    return found, overlap, share(named, 0) if profile.payload_bits else ""


@benchmark(
    found="Passage | Found | Median overlap | Payload named", quick={"count": 2, "steered": 2}
)
def spans(count=300, steered=100):
    """A marked passage at a random place among 5,000 human tokens."""
    plain, carrier, rng = key("gumbel"), key("gumbel", payload_bits=32), random.Random(0)
    openings = [plain.tokenizer.decode(reply.tokens[:150]) for reply in replies(plain, count)]
    payloads = [reply.text for reply in replies(carrier, steered, within=200, payload=PAYLOAD)]
    trials = {
        f"150 `gumbel` tokens, {count} trials": (plain, openings),
        f"200 tokens with 32 bits and `--within 200`, {steered} trials": (carrier, payloads),
    }
    return {"found": [[label, *_among_human_tokens(*it, rng)] for label, it in trials.items()]}
