"""What the homoglyph mark survives, and whether it is ever found where it is not."""

import html
import json
import re
import statistics
import subprocess
import textwrap
import unicodedata
from collections import Counter
from random import Random

from markdown_it import MarkdownIt

from benchmarks.common.benchmark import TOTALS, benchmark
from benchmarks.common.cells import count_of, percent
from benchmarks.common.corpora import corpus, human_passages, plain_passages
from benchmarks.common.edits import collapse, excerpt, type_edits, wrap
from benchmarks.common.keys import key, random_payload, rekeyed
from benchmarks.common.workspace import runs
from benchmarks.existing_text.trials import marked_anew, null_p, payloads_in, trial, wrong_total
from countermark import capacity, detect, mark
from countermark.schemes.format.homoglyph import restore

CODES = {"Fountain": "homoglyph", "Spaces only": "spaces-only", "Positional": "positional"}
BY_CODE = " | " + " | ".join(CODES)


def _normalized(form):
    return lambda text, rng: unicodedata.normalize(form, text)


def _through_html(text, rng):
    return html.unescape(re.sub("<[^>]*>", "", MarkdownIt().render(text)))


def _folded(text, rng):
    return unicodedata.normalize("NFKD", text).encode("ascii", "ignore").decode()


# The length of the marked text, and what is done to it.
RECOVERY = {
    "Unchanged, 400 characters": (400, lambda text, rng: text),
    "Excerpt of 400 characters": (3000, lambda text, rng: excerpt(text, 400, rng)),
    "Excerpt of 300 characters": (3000, lambda text, rng: excerpt(text, 300, rng)),
    "Excerpt of 200 characters": (3000, lambda text, rng: excerpt(text, 200, rng)),
    "10% of words edited": (1500, lambda text, rng: type_edits(text, 0.1, rng)),
    "20% of words edited": (1500, lambda text, rng: type_edits(text, 0.2, rng)),
    "30% of words edited": (1500, lambda text, rng: type_edits(text, 0.3, rng)),
    "NFC": (1500, _normalized("NFC")),
}
TRANSFORMATIONS = {
    "NFD": _normalized("NFD"),
    "CRLF and a BOM": lambda text, rng: "\ufeff" + text.replace("\n", "\r\n"),
    "Curly quotes": lambda text, rng: text.replace("'", "\u2019").replace('"', "\u201d"),
    "Hard wrap at 72 columns (`textwrap`)": lambda text, rng: wrap(text),
    "Wrapped and quoted with `> `": lambda text, rng: textwrap.indent(wrap(text), "> "),
    "Markdown to HTML to text": _through_html,
    "Pasted into a JSON string, unescaped": lambda text, rng: json.dumps(
        [text], ensure_ascii=False
    ),
    "Lower case": lambda text, rng: text.lower(),
    "Upper case": lambda text, rng: text.upper(),
    'Whitespace collapsed (`" ".join(text.split())`)': lambda text, rng: collapse(text),
    "Collapsed, and 10% of words edited": lambda text, rng: collapse(type_edits(text, 0.1, rng)),
    "NFKC": _normalized("NFKC"),
    "Folded to ASCII": _folded,
    "Retyped": lambda text, rng: restore(text),
}


def _survival(changes, count, seed):
    """A row for each change, and the total of wrong payloads."""
    rows, tallies = [], []
    for label, (length, change) in changes.items():
        rows.append([label])
        for name in CODES.values():
            rng, texts = Random(seed), plain_passages(count, length, seed=seed)
            tallies.append(Counter(trial(name, text, change, rng) for text in texts))
            rows[-1].append(percent(tallies[-1]["right"] / count))
    return rows, [wrong_total(tallies)]


@benchmark(named=BY_CODE, totals=TOTALS, quick={"count": 3})
def character_recovery(count=1000, seed=2027):
    """How often a 64-bit payload is read from excerpts and edited text."""
    rows, totals = _survival(RECOVERY, count, seed)
    covers = plain_passages(count, 400, seed=seed)
    bits = (statistics.median(capacity(key(it), text) for text in covers) for it in CODES.values())
    rows.append(["Median capacity of 400 characters, in bits", *map(round, bits)])
    (length, cut), rng = RECOVERY["Excerpt of 400 characters"], Random(seed)
    passages = human_passages(count, length, seed=seed)
    for first, source in ((0, "the manual's source, with its markup"), (2, "a dictionary")):
        named = count_of(
            trial("homoglyph", text, cut, rng) == "right" for text in passages[first::3]
        )
        totals.append([f"Fountain, named from 400 characters of {source}", named])
    return {"named": rows, "totals": totals}


@benchmark(named=BY_CODE, totals=TOTALS, quick={"count": 1})
def character_changes(count=300, seed=2027):
    """Which everyday changes to a text erase the mark."""
    changes = {label: (1500, change) for label, change in TRANSFORMATIONS.items()}
    rows, totals = _survival(changes, count, seed)
    return {"named": rows, "totals": totals}


@benchmark(named="Characters | Words edited | Named", quick={"count": 1, "amid": 20_000})
def hidden_passage(count=40, amid=1_000_000, seed=2027):
    """A passage amid much text that another key marked, where the search is thinnest."""
    rng, rows = Random(seed), []
    *_, other = marked_anew("homoglyph", corpus("bible")[:amid], rng)
    for length, edited in ((400, 0), (700, 0), (1500, 0.05), (1500, 0.1), (10_000, 0.1)):
        named = []
        for text in plain_passages(count, length + 600, seed=seed):
            profile, payload, marked = marked_anew("homoglyph", text, rng)
            passage, place = type_edits(marked[:length], edited, rng), rng.randrange(len(other))
            found = detect(f"{other[:place]} {passage} {other[place:]}", profile)
            named.append(payload in payloads_in(found))
        rows.append([length, percent(edited, 0), count_of(named)])
    return {"named": rows}


@benchmark(totals=TOTALS, quick={"count": 2, "human": 10})
def character_errors(count=1000, human=100_000, seed=2027):
    """False findings under other keys, in human text, and where two recipients' copies meet."""
    rng, profile, both, third = Random(seed), key("homoglyph"), [], []
    marked = [marked_anew("homoglyph", it, rng)[2] for it in plain_passages(count, 600, seed=seed)]
    for text in plain_passages(count, 3000, seed=seed):
        own, issued = rekeyed(profile, rng), [random_payload(64, rng) for _ in range(2)]
        copies = (excerpt(mark(own, text, payload=payload), 500, rng) for payload in issued)
        named = payloads_in(detect(" ".join(copies), own))
        both.append(named >= set(issued))
        third.append(bool(named - set(issued)))

    def findings(texts):
        return count_of(null_p(text, rekeyed(profile, rng)) < 0 for text in texts)

    return {
        "totals": [
            ["Marked texts with any finding under another key", findings(marked)],
            [
                "Human passages with any finding",
                findings(human_passages(human, 200, 3000, seed=seed)),
            ],
            ["Two recipients' 500-character excerpts joined: both named", count_of(both)],
            ["The same: a third recipient named", count_of(third)],
        ]
    }


@benchmark()
def font_sample(seed=2027):
    """Draws a marked line in six fonts. Needs pango1.0-tools, fonts-liberation, fonts-noto-core."""
    line = "The committee will decide in July which valid claims deserve a detailed review."
    cover, rng = f"{line}\n{plain_passages(1, 1500, seed=seed)[0]}", Random(seed)
    lines = [line, *(marked_anew(name, cover, rng)[2][: len(line)] for name in CODES.values())]
    rows = "\n".join(map("{}  ({})".format, lines, ["Plain", *CODES]))
    fonts = [f"{maker} {style}" for maker in ("Liberation", "Noto") for style in ("Sans", "Serif")]
    markup = "\n".join(
        f'<span font="{font} 12"><b>{font}</b>\n{rows}</span>'
        for font in [*fonts, "DejaVu Sans", "Liberation Mono"]
    )
    path = runs("characters.png")
    subprocess.run(["pango-view", "--markup", "-qo", path, "-t", markup], check=True)
    print(path)
