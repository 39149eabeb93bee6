"""The character marks in docs/figures.md.

python benchmarks/characters.py {recovery,transformations,errors,hidden,speed,render} [--seed N]
"""

import argparse
import html
import json
import math
import random
import re
import statistics
import subprocess
import textwrap
import time
import unicodedata
from collections import Counter

from corpus import human_passages, sources
from markdown_it import MarkdownIt

from countermark.schemes.format.homoglyph import Homoglyph, restore
from countermark.schemes.format.spacing import UniSpach, WhiteSteg
from countermark.schemes.payload import Payload

SCHEMES = {
    "fountain": Homoglyph(),
    "spaces only": Homoglyph(letters=False),
    "positional": Homoglyph(code="positional"),
}
LOG_THRESHOLD = math.log(3.17e-5)


def prose(count, length, seed):
    """Running English: the Bible, and the manual's paragraphs that hold no markup, by turns."""
    paragraphs = sources()["manual"].split("\n\n")
    sentences = re.compile(r"[A-Z][\w\s,.;'\"()-]{100,}\.")
    texts = [sources()["bible"], "\n\n".join(filter(sentences.fullmatch, paragraphs))]
    rng = random.Random(seed)
    for index in range(count):
        text = texts[index % 2]
        start = text.index(" ", rng.randrange(len(text) - length - 100)) + 1
        yield text[start : start + length]


def excerpt(text, length, rng):
    start = rng.randrange(len(text) - length + 1)
    return text[start : start + length]


def edit_words(text, share, rng):
    """Delete, insert or replace that share of the words, as someone typing would."""
    words = re.findall(r"(\S+)(\s*)", text)
    plain = restore(text).split()
    for index in sorted(rng.sample(range(len(words)), round(share * len(words))), reverse=True):
        word, space = words[index]
        new = rng.choice(plain)
        words[index : index + 1] = rng.choice([[], [(new, " "), (word, space)], [(new, space)]])
    return "".join(word + space for word, space in words)


def wrap(text):
    return "\n\n".join(textwrap.fill(paragraph, 72) for paragraph in text.split("\n\n"))


def collapse(text):
    return " ".join(text.split())


def through_html(text):
    return html.unescape(re.sub("<[^>]*>", "", MarkdownIt().render(text)))


def normalized(form):
    return lambda text, rng: unicodedata.normalize(form, text)


# Name: the length of the marked text, and what is done to it.
RECOVERY = {
    "Unchanged, 400 characters": (400, lambda text, rng: text),
    "Excerpt of 400 characters": (3000, lambda text, rng: excerpt(text, 400, rng)),
    "Excerpt of 300 characters": (3000, lambda text, rng: excerpt(text, 300, rng)),
    "Excerpt of 200 characters": (3000, lambda text, rng: excerpt(text, 200, rng)),
    "10% of words edited": (1500, lambda text, rng: edit_words(text, 0.1, rng)),
    "20% of words edited": (1500, lambda text, rng: edit_words(text, 0.2, rng)),
    "30% of words edited": (1500, lambda text, rng: edit_words(text, 0.3, rng)),
    "NFC": (1500, normalized("NFC")),
}
TRANSFORMATIONS = {
    "NFD": normalized("NFD"),
    "CRLF and a BOM": lambda text, rng: "\ufeff" + text.replace("\n", "\r\n"),
    "Curly quotes": lambda text, rng: text.replace("'", "\u2019").replace('"', "\u201d"),
    "Hard wrap at 72 columns": lambda text, rng: wrap(text),
    "Wrapped and quoted with `> `": lambda text, rng: textwrap.indent(wrap(text), "> "),
    "Markdown to HTML to text": lambda text, rng: through_html(text),
    "Pasted into a JSON string": lambda text, rng: json.dumps([text], ensure_ascii=False),
    "Lower case": lambda text, rng: text.lower(),
    "Upper case": lambda text, rng: text.upper(),
    "Whitespace collapsed": lambda text, rng: collapse(text),
    "Collapsed, 10% of words edited": lambda text, rng: collapse(edit_words(text, 0.1, rng)),
    "NFKC": normalized("NFKC"),
    "Folded to ASCII": lambda text, rng: (
        unicodedata.normalize("NFKD", text).encode("ascii", "ignore").decode()
    ),
    "Retyped": lambda text, rng: restore(text),
}


def mark(scheme, text, rng):
    key, payload = rng.randbytes(32), Payload(rng.getrandbits(64), 64)
    return key, payload, "".join(scheme.embed(key, [text], payload))


def trial(scheme, text, change, rng):
    """A cover that is too small counts as a loss."""
    if scheme.capacity(text) < scheme.bits_needed(Payload(0, 64)):
        return "lost"
    key, payload, marked = mark(scheme, text, rng)
    findings = scheme.read(key, change(marked, rng))
    if any(finding.payload not in (None, payload) for finding in findings):
        return "wrong"
    return "right" if any(f.payload and f.log_p < LOG_THRESHOLD for f in findings) else "lost"


def table(rows, count, seed):
    print("| |", " | ".join(SCHEMES), "|")
    total = Counter()
    for name, (length, change) in rows.items():
        cells = []
        for scheme in SCHEMES.values():
            rng = random.Random(seed)
            tally = Counter(trial(scheme, text, change, rng) for text in prose(count, length, seed))
            cells.append(f"{tally['right'] / count:.1%}")
            total += tally
        print(f"| {name} |", " | ".join(cells), "|", flush=True)
    print(f"{total['wrong']} wrong payloads in {total.total()} trials")


def recovery(count, seed):
    table(RECOVERY, count, seed)
    for name, scheme in SCHEMES.items():
        bits = statistics.median(map(scheme.capacity, prose(count, 400, seed)))
        print(f"{name}: median capacity of 400 characters, {bits} bits")
    (length, cut), rng = RECOVERY["Excerpt of 400 characters"], random.Random(seed)
    passages = human_passages(count, min_chars=length, max_chars=length, seed=seed)
    for index, source in enumerate(sources()):
        texts = passages[index :: len(sources())]
        right = sum(trial(SCHEMES["fountain"], text, cut, rng) == "right" for text in texts)
        print(f"excerpts of the {source} with its markup: {right} of {len(texts)}")


def transformations(count, seed):
    table({name: (1500, change) for name, change in TRANSFORMATIONS.items()}, count, seed)


def errors(count, seed):
    """The hardest null is a text full of twins, so read marked text under other keys."""
    scheme, rng = Homoglyph(), random.Random(seed)
    log_ps = []
    for text in prose(count, 600, seed):
        _, _, marked = mark(scheme, text, rng)
        log_ps.append(min((f.log_p for f in scheme.read(rng.randbytes(32), marked)), default=0))
    for level in (1, 1e-2, 1e-3):
        print(f"wrong key, p < {level}: {sum(p < math.log(level) for p in log_ps)} of {count}")
    both = third = 0
    for text in prose(count, 3000, seed):
        key, issued = rng.randbytes(32), [Payload(rng.getrandbits(64), 64) for _ in range(2)]
        copies = ["".join(scheme.embed(key, [text], payload)) for payload in issued]
        findings = scheme.read(key, " ".join(excerpt(copy, 500, rng) for copy in copies))
        named = {finding.payload for finding in findings if finding.payload}
        both, third = both + (named >= set(issued)), third + bool(named - set(issued))
    print(f"two recipients joined: both named in {both} of {count}, a third in {third}")
    human = human_passages(100 * count, min_chars=200, max_chars=3000, seed=seed)
    found = sum(bool(scheme.read(rng.randbytes(32), text)) for text in human)
    print(f"human passages with any finding: {found} of {len(human)}")


def hidden(count, seed):
    """A passage amid a million characters under another key, where the search is thinnest."""
    scheme, rng = Homoglyph(), random.Random(seed)
    _, _, other = mark(scheme, sources()["bible"][:1_000_000], rng)
    for length, share in ((400, 0), (700, 0), (1500, 0.05), (1500, 0.1), (10_000, 0.1)):
        named = 0
        for text in prose(count, length + 600, seed):
            key, payload, marked = mark(scheme, text, rng)
            passage, at = edit_words(marked[:length], share, rng), rng.randrange(len(other))
            findings = scheme.read(key, f"{other[:at]} {passage} {other[at:]}")
            named += any(it.payload == payload and it.log_p < LOG_THRESHOLD for it in findings)
        print(f"{length:,} characters, {share:.0%} of words edited: {named} of {count}", flush=True)


def speed(count, seed):
    text = sources()["bible"]

    def fastest(function, *arguments):
        seconds = []
        for _ in range(3):
            start = time.process_time()
            function(*arguments)
            seconds.append(time.process_time() - start)
        return min(seconds)

    def rate(function, *arguments):
        return f"{len(text) / fastest(function, *arguments) / 1e6:,.0f}"

    print("| Million characters a second | Embed | Read | Edited | Wrong key | Unmarked |", end="")
    print(" Wrong key on 1,500 characters, ms |")
    for name, scheme in (SCHEMES | {"whitesteg": WhiteSteg(), "unispach": UniSpach()}).items():
        rng = random.Random(seed)
        key, _, marked = mark(scheme, text, rng)
        cells = [
            rate(mark, scheme, text, rng),
            rate(scheme.read, key, marked),
            rate(scheme.read, key, edit_words(marked, 0.01, rng)),
            rate(scheme.read, bytes(32), marked),
            rate(scheme.read, key, text + "\u2019"),
            f"{1e3 * fastest(scheme.read, bytes(32), marked[:1500]):.1f}",
        ]
        print(f"| {name} |", " | ".join(cells), "|")


def render(count, seed):
    """Writes characters.png. Needs pango1.0-tools, fonts-liberation and fonts-noto-core."""
    line = "The committee will decide in July which valid claims deserve a detailed review."
    cover = f"{line}\n{next(prose(1, 1500, seed))}"
    rng = random.Random(seed)
    lines = [line, *(mark(scheme, cover, rng)[2][: len(line)] for scheme in SCHEMES.values())]
    rows = "\n".join(map("{}  ({})".format, lines, ["plain", *SCHEMES]))
    families = [
        f"{maker} {style}" for maker in ("Liberation", "Noto") for style in ("Sans", "Serif")
    ]
    markup = "\n".join(
        f'<span font="{family} 12"><b>{family}</b>\n{rows}</span>'
        for family in [*families, "DejaVu Sans", "Liberation Mono"]
    )
    subprocess.run(["pango-view", "--markup", "-qo", "characters.png", "-t", markup], check=True)


if __name__ == "__main__":
    parts = {
        part.__name__: part for part in (recovery, transformations, errors, hidden, speed, render)
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--count", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=2027)
    options = parser.parse_args()
    parts[options.part](options.count, options.seed)
