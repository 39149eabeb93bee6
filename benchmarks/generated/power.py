"""How often a mark is found at each length, and what it costs in quality."""

from benchmarks.common.benchmark import benchmark
from benchmarks.common.cells import mean_of, rate_of, share
from benchmarks.common.keys import DISTILGPT2, LARGER, SMALL, key
from benchmarks.common.replies import at, evaluated, replies, tuning_prompts
from countermark import Detector, entropy_weigher
from countermark.evaluation.plan import Arm


def _margin(estimate):
    if not estimate:
        return ""
    return f"{estimate['value']:+.2f} ± {estimate['high'] - estimate['value']:.2f}"


@benchmark(
    found="Tokens | Found | NLL | Change from unmarked | Repetition, marked and unmarked",
    diversity="Tokens | Own trigrams, marked | Unmarked",
    quick={"count": 3},
)
def default_mark(count=128):
    """A `gumbel` key at four lengths, on the tuning prompts."""
    plain, marked = evaluated("default_mark", [Arm(key("gumbel"))], count, prompts=tuning_prompts())
    rows = []
    for own, base in zip(marked["lengths"], plain["lengths"], strict=True):
        repetition = f"{rate_of(own['repetition'])}, {rate_of(base['repetition'])}"
        quality = [mean_of(own["nll"]), _margin(own["nll_change"]), repetition]
        rows.append([own["length"], rate_of(own["esr"]), *quality])
    diversity = [rate_of(at(report, 200)["diversity"], 0) for report in (marked, plain)]
    return {"found": rows, "diversity": [[200, *diversity]]}


@benchmark(found="Entropy weights | Found", quick={"count": 3})
def entropy_weights(count=300):
    """`gumbel` at 50 tokens, detected with and without entropy weights."""
    profile = key("gumbel")
    texts = [profile.tokenizer.decode(reply.tokens[:50]) for reply in replies(profile, count)]
    rows = []
    for label, model in (("None", None), ("DistilGPT-2's", DISTILGPT2), ("The generator's", SMALL)):
        detector = Detector(profile, weigher=model and entropy_weigher(model))
        rows.append([label, share(detector.detect(text).marked for text in texts)])
    return {"found": rows}


@benchmark(
    found="Tokens | Mark | 135M: found | NLL | Second NLL | Repetition"
    " | 360M: found | NLL | Second NLL | Repetition",
    quick={"count": 3},
)
def short_text(count=330):
    """Steering against `nested` at 25 and 50 tokens, on two models."""
    arms = {
        "`nested`": Arm(key("nested")),
        "`gumbel --within 50`": Arm(key("gumbel"), 50),
        "`gumbel --within 25`": Arm(key("gumbel"), 25),
    }

    def reports(name, arms, model):
        options = {"lengths": [25, 50], "second_model": "openai-community/gpt2", "model": model}
        found = evaluated(name, list(arms.values()), count, **options)
        return dict(zip(["None", *arms], found, strict=True))

    def cells(reports, mark, length):
        row = at(reports[mark], length) if mark in reports else {}
        likelihoods = mean_of(row.get("nll")), mean_of(row.get("second_nll"))
        return rate_of(row.get("esr")), *likelihoods, rate_of(row.get("repetition"))

    small = reports("short_text", {"`gumbel`": Arm(key("gumbel"))} | arms, None)
    larger = reports("short_text-360m", arms, LARGER)
    shown = [(50, mark) for mark in ("None", "`gumbel`", "`nested`", "`gumbel --within 50`")]
    shown += [(25, mark) for mark in ("None", "`nested`", "`gumbel --within 25`")]
    return {"found": [[n, it, *cells(small, it, n), *cells(larger, it, n)] for n, it in shown]}


@benchmark(found="Mark | Found at 50 | at 75 | at 100 | NLL at 50", quick={"count": 3})
def nested_paper(count=330):
    """The nested watermark against a single green list, as in its paper."""
    singles = {f"Single, δ {delta}": f"single-{delta}" for delta in (3.0, 3.5, 4.0)}
    singles["`kgw` at equal NLL: \u03b3 0.25, δ 3.5"] = "kgw-3.5"
    arms = [Arm(key(name)) for name in ("nested", *singles.values())]
    nested, *others = evaluated("nested_paper", arms, count, lengths=[50, 75, 100], baseline=False)

    def row(label, report):
        found = (rate_of(it["esr"]) for it in report["lengths"])
        return [label, *found, mean_of(at(report, 50)["nll"])]

    rows = [row("Nested, exact joint test", nested)]
    rows += [["Nested, Fisher on z", *(rate_of(it["fisher_esr"]) for it in nested["lengths"]), ""]]
    for place, layer in zip(("first", "second"), key("nested").scheme.layer_names, strict=True):
        found = (rate_of(it["layer_esr"][layer]) for it in nested["lengths"])
        rows.append([f"Nested, {place} layer alone", *found, ""])
    return {"found": [*rows, *map(row, singles, others)]}
