"""Prints what `wording.py` measured, as the tables of docs/figures.md."""

import json
from statistics import fmean, median

from wording import JOINED, stored
from wording_quality import worded

VERSIONS = ("untouched", "retyped", "edited")


def share(flags):
    flags = list(flags)
    return f"{fmean(flags):.0%}" if flags else "none"


def found(trials):
    """A text that was refused counts as not found."""
    return " / ".join(share(it in trial["found"] for trial in trials) for it in VERSIONS)


def line(*cells):
    print("|", " | ".join(map(str, cells)), "|")


def loaded(path):
    return json.loads(path.read_text()) if path.exists() else {}


def imperceptibility(name, quality):
    if not quality:
        return ["unmeasured" if worded([name]) else "same words"] * 3
    overall = 1 - quality["changed"] * (1 - quality["similarity"])
    similarity = f"{overall:.3f} ({quality['similarity']:.3f})"
    return similarity, f"{quality['entailed']:.0%}", f"{quality['nll']:+.2f}"


def table(names, chosen, folder):
    rows = {name: stored(folder, name) for name in names}
    alone = {name: [row["alone"] for row in rows[name]] for name in names}
    joined = {name: [row["joined"] for row in rows[name] if "joined" in row] for name in names}
    speeds = loaded(folder / "speed.json")

    line("Scheme", "Passages", "Bits", "Similarity", "Entailed", "NLL", "Found", "Words a second")
    for name in names:
        capacity = f"{fmean(trial['capacity'] for trial in alone[name]):.1f}"
        quality = imperceptibility(name, loaded(folder / f"{name}-quality.json"))
        rates = " / ".join(f"{float(f'{rate:.2g}'):,.0f}" for rate in speeds.get(name, ()))
        line(name, len(alone[name]), capacity, *quality, found(alone[name]), rates)

    line("Scheme", "Words", "Texts", "Found")
    for name in filter(joined.get, names):
        line(name, 500 * JOINED[name], len(joined[name]), found(joined[name]))

    line("Scheme", "Payload read", "Median words", "Null tests", "< 0.1", "< 0.01", "< 3.17e-5")
    for name in names:
        payloads = [row["payload"] for row in rows[name] if row.get("payload")]
        right = f"{sum(it['right'] for it in payloads)} of {len(payloads)}"
        words = round(500 * median([it["passages"] for it in payloads] or [0]))
        nulls = [10**it for trial in joined[name] or alone[name] for it in trial["null"]]
        below = (sum(p < level for p in nulls) for level in (0.1, 0.01, 3.17e-5))
        line(name, right, words, len(nulls), *below)

    line("Scheme", "Kind", "Passages", "Bits", "Found")
    for name in (name for name in ("cals", "invariant") if name in names):
        for kind in dict.fromkeys(row["kind"] for row in rows[name]):
            trials = [row["alone"] for row in rows[name] if row["kind"] == kind]
            line(
                name,
                kind,
                len(trials),
                f"{fmean(it['capacity'] for it in trials):.0f}",
                found(trials),
            )
