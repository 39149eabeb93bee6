"""How often text is flagged that a key did not mark, or is given to the wrong key."""

from dataclasses import replace
from functools import cache
from itertools import product
from random import Random

from scipy.stats import binom

from benchmarks.common.benchmark import benchmark
from benchmarks.common.cells import THRESHOLD, below, percent, share
from benchmarks.common.corpora import corpus, human_passages
from benchmarks.common.keys import LARGER, SMALL, key, rekeyed
from benchmarks.common.replies import fitted_key, replies
from benchmarks.common.workspace import DATA
from countermark import Detector, Profile, entropy_weigher
from countermark.evaluation.calibration import calibrate
from countermark.schemes import make_scheme
from countermark.schemes.sentences.base import counted_sentences

LEVELS = (1e-2, 1e-3, 1e-4)


def _flagged(profile, texts, keys_each, weigher=None):
    """How many pairs of a text and a new random key lie below each level."""
    rng, options = Random(1), {"alpha": LEVELS[0], "weigher": weigher}
    pairs = product(texts, range(keys_each))
    found = (Detector(rekeyed(profile, rng), **options).detect(text) for text, _ in pairs)
    return below((it.log10_p for it in found), LEVELS)


def _opening(text, tokens):
    tokenizer = key("gumbel").tokenizer
    return tokenizer.decode(tokenizer.encode(text)[:tokens].tolist())


@benchmark(
    flagged="Scheme | p < 0.01 | p < 0.001 | p < 0.0001", quick={"passages": 3, "keys_each": 2}
)
def false_positives(passages=20_000, keys_each=50):
    """Human passages of 25 to 1,000 tokens, with a new key for every test."""
    rng = Random(0)
    texts = [_opening(it, round(25 * 40 ** rng.random())) for it in human_passages(passages, 6000)]
    names = {
        "`gumbel`": "gumbel",
        "`nested`": "nested",
        "`kgw`": "kgw",
        "`kgw`, `minhash`": "kgw-minhash",
        "`kgw`, `selfhash`": "kgw-selfhash",
        "`hllmw`": "hllmw",
        "`mpac`": "mpac",
        "`homoglyph`": "homoglyph",
    }
    allowed = ["The threshold allows", *(round(it * passages * keys_each) for it in LEVELS)]
    rows = ([label, *_flagged(key(name), texts, keys_each)] for label, name in names.items())
    return {"flagged": [allowed, *rows]}


@benchmark(
    flagged="Scheme | Passages \u00d7 keys | Flagged at p < 0.01 | p < 0.001 | p < 0.0001",
    quick={"with_model": [1, 2], "kth": [1, 2], "by_sentence": [1, 2]},
)
def scheme_false_positives(with_model=(18, 600), kth=(300, 40), by_sentence=(90, 200)):
    """The same for the schemes with tests of their own. A setting is [passages, keys for each]."""
    weigher, rows = cache(entropy_weigher(SMALL)), []
    sizes = {"sweet": with_model, "duwak": with_model, "kth": kth}
    sizes |= {"semstamp": by_sentence, "k-semstamp": by_sentence}
    for name, (passages, each) in sizes.items():
        texts = human_passages(passages, 4000)
        if name.endswith("semstamp"):
            texts = [text[: counted_sentences(text)[:12][-1].end] for text in texts]
        else:
            texts = [_opening(text, 200) for text in texts]
        model = weigher if name in ("sweet", "duwak") else None
        counts = _flagged(fitted_key(name), texts, each, model)
        shares = (percent(count / passages / each, 3) for count in counts)
        rows.append([f"`{name}`", f"{passages} \u00d7 {each}", *shares])
    return {"flagged": rows}


@benchmark(found="Replies | Given to the right key | To a wrong key", quick={"each": 1})
def attribution(each=50):
    """Whether each reply is given to the key that wrote it, among six keys over two models."""
    kinds = product((SMALL, LARGER), ("gumbel", "gumbel", "nested"))
    keys = [
        Profile.create(f"key-{index}", model=model, scheme=scheme, secret=bytes([index]) * 32)
        for index, (model, scheme) in enumerate(kinds)
    ]
    detector, right, wrong = Detector(keys), [], 0
    for index, profile in enumerate(keys):
        for reply in replies(profile, each, first=each * index):
            found = detector.detect(reply.text)
            right.append(found.key == profile.name)
            wrong += any(span.key != profile.name for span in found.spans)
    return {"found": [[len(right), f"{sum(right)} ({share(right)})", wrong]]}


@benchmark(
    layers="Layer confirmed on its own | Genuine: outer | Inner | Forged: outer | Inner"
    " | Genuine, found by an outer-only export",
    quick={"genuine": 2, "forged": 2},
)
def forgery(genuine=300, forged=64):
    """Text written with the outer key alone, which gets all of the mark's strength."""
    rows = []
    for name, settings in {"gumbel": {"layers": 1}, "nested": {"deltas": [4.0]}}.items():
        profile, cells = key(name), []
        forger = replace(profile, scheme=make_scheme(name, settings), keys=profile.keys[:1])
        own = [reply.text for reply in replies(profile, genuine)]
        for texts in (own, [reply.text for reply in replies(forger, forged)]):
            found = Detector(profile).detect_many(texts)
            cells += [share(it.layers[depth].found for it in found) for depth in (0, 1)]
        exported = Detector(profile.outer_only()).detect_many(own)
        rows.append([f"`{name}`", *cells, share(it.marked for it in exported)])
    return {"layers": rows}


def _invoices(count, seed):
    """The template is model-written, and the goods are random words."""
    template, rng = (DATA / "invoice.txt").read_text().strip(), Random(seed)
    words = sorted({word for word in corpus("dictionary")[:2_000_000].split() if word.isalpha()})
    for _ in range(count):
        items = (f"{rng.randrange(99)} x {' '.join(rng.sample(words, 2))}" for _ in range(3))
        numbers = {field: rng.randrange(10**5) for field in ("number", "account", "total")}
        yield template.format(day=rng.randrange(1, 32), items="\n".join(items), **numbers)


@benchmark(flagged=" | p < 0.01 | p < 0.001 | p < 3.17e-5", quick={"count": 40, "keys": 2})
def invoices(count=2000, keys=20):
    """Invoices that share a template, under the worst key, before and after `calibrate`."""
    levels, before, after = (1e-2, 1e-3, THRESHOLD), [], []
    known, new = list(_invoices(count, 0)), list(_invoices(count, 1))
    for index in range(keys):
        profile = Profile.create(
            "invoices", model=SMALL, scheme="gumbel", secret=bytes([index]) * 32
        )
        for counts, tested in ((before, profile), (after, calibrate(profile, known).profile)):
            counts.append(below((it.log10_p for it in Detector(tested).detect_many(new)), levels))
    allowed = [int(binom.ppf(1 - 0.05 / keys, count, level)) for level in levels]
    rows = [[f"Allowed, with sampling error over {keys} keys", *allowed]]
    for label, counts in (("Before `calibrate`", before), ("After", after)):
        rows.append([label, *map(max, zip(*counts, strict=True))])
    return {"flagged": rows}
