"""The schemes that were designed for code, heavy edits, paraphrase or short text."""

from benchmarks.common.benchmark import TOTALS, benchmark
from benchmarks.common.cells import estimated, mean_of, rate_and_interval, rate_of
from benchmarks.common.keys import SMALL, key
from benchmarks.common.replies import evaluated, evaluated_in_full, fitted_key, prompts_in
from countermark.evaluation.plan import Arm

HEAVY_EDITS = {
    "30% of tokens": "edit 30% of tokens",
    "30% of words": "edit 30% of words",
    "10% of words": "edit 10% of words",
    "Cropped to half": "crop to half",
    "Pasted into human text": "paste into human text",
}
REWORDINGS = {
    "Paraphrased": ("paraphrase", "esr"),
    "The same, at p < 0.01": ("paraphrase", "loose_esr"),
    "Synonyms for 10% of words": ("synonyms for 10% of words", "esr"),
    "10% of words edited": ("edit 10% of words", "esr"),
}


def _hits(estimate):
    return round(estimate["value"] * estimate["count"]) if estimate else 0


def _summary(label, length, count, report):
    """A reply that ended before the length counts as a miss."""
    [row] = report["lengths"]
    found = rate_and_interval(estimated(n < _hits(row["esr"]) for n in range(count)))
    return [label, length, count, found, mean_of(report["tokens_needed"], 0), mean_of(row["nll"])]


def _after(reports, edit, measure="esr"):
    return [rate_and_interval(report["robustness"][edit][measure]) for report in reports]


def _needed(label, report, measure="tokens_needed"):
    tokens = report[measure]
    cell = f"{tokens['value']} ({tokens['low']} to {tokens['high'] or 'never'})" if tokens else ""
    return [label, cell, mean_of(report["lengths"][0]["nll"])]


@benchmark(
    found="Scheme | Length | Replies | Found | Median tokens needed | NLL",
    heavy_edits=" | `kth` | `gumbel` | `nested`",
    paraphrase=" | `semstamp` | `k-semstamp` | `kgw`, 200 tokens",
    tokens_needed=" | Median tokens needed | NLL",
    totals=TOTALS,
    quick={"kth": 2, "kgw": 2, "sweet": 2, "duwak": 2, "semstamp": 1, "k_semstamp": 1},
)
def other_schemes(kth=60, kgw=40, sweet=32, duwak=24, semstamp=14, k_semstamp=7):
    """Each scheme against its paper's claim. A setting is the number of replies."""

    def run(name, count, **options):
        return evaluated_in_full(f"{name}-{count}", [Arm(fitted_key(name))], count, **options)[0]

    edited = [run(name, kth, robustness=True) for name in ("kth", "gumbel", "nested")]
    paraphrased = {"robustness": True, "paraphraser": SMALL, "judged": 40}
    by_sentence = paraphrased | {"length": 400, "sentences": 12}
    reworded = [
        run("semstamp", semstamp, **by_sentence),
        run("k-semstamp", k_semstamp, **by_sentence),
        run("kgw", kgw, **paraphrased),
    ]
    dual = run("duwak", duwak, entropy_model=SMALL)
    second_mark = dual["lengths"][0]["weighted_layer_esr"][key("duwak").scheme.layer_names[-1]]
    drawn = ", ".join(mean_of(report["drawn_per_token"], 0) for report in reworded[:2])
    return {
        "found": [
            _summary("`gumbel`", "200 tokens", kth, edited[1]),
            _summary("`nested`", "200 tokens", kth, edited[2]),
            _summary("`kgw`", "200 tokens", kgw, reworded[2]),
            _summary("`sweet`, without the model", "200 tokens", sweet, run("sweet", sweet)),
            _summary("`kth`", "200 tokens", kth, edited[0]),
            _summary("`duwak`, without the model", "200 tokens", duwak, dual),
            _summary("`semstamp`", "12 sentences", semstamp, reworded[0]),
            _summary("`k-semstamp`", "12 sentences", k_semstamp, reworded[1]),
        ],
        "heavy_edits": [[label, *_after(edited, edit)] for label, edit in HEAVY_EDITS.items()],
        "paraphrase": [
            ["Replies", *(report["lengths"][0]["reached"] for report in reworded)],
            *([label, *_after(reworded, *trial)] for label, trial in REWORDINGS.items()),
        ],
        "tokens_needed": [
            _needed("`duwak`, green list alone", dual),
            _needed(
                "`duwak`, with the model: both marks, and entropy weights",
                dual,
                "weighted_tokens_needed",
            ),
            _needed("`nested`", run("nested", duwak)),
        ],
        "totals": [
            ["Tokens that `semstamp` and `k-semstamp` draw for each that they keep", drawn],
            ["`duwak`'s second mark, found alone", f"{_hits(second_mark)} of {duwak}"],
        ],
    }


@benchmark(found="Mark | Parses | Found | Found at p < 0.01", quick={"count": 2})
def code(count=56):
    """`sweet` against `kgw` on requests for Python."""
    prompts = prompts_in("code-prompts-100.jsonl")
    options = {"prompts": prompts, "lengths": [200], "code": True}
    plain, sweet, kgw = evaluated("code", [Arm(key("sweet")), Arm(key("kgw-4"))], count, **options)
    options |= {"baseline": False, "entropy_model": SMALL}
    [strong] = evaluated("code-strong", [Arm(key("sweet-8"))], count, **options)

    def row(label, report, prefix=""):
        own = report["code"]
        found, loosely = own.get(f"{prefix}esr"), own.get(f"{prefix}loose_esr")
        return [label, *map(rate_and_interval, (own["parses"], found)), rate_of(loosely, 0)]

    return {
        "found": [
            row("None", plain),
            row("`sweet`, δ 4", sweet),
            row("`sweet`, δ 8", strong),
            row("The same, detected with the model and no prompt", strong, "weighted_"),
            row("`kgw`, δ 4", kgw),
        ]
    }
