"""Marks in spacing, in the layout of pages, and in web pages."""

import io
import statistics
import subprocess
from collections import Counter, defaultdict
from contextlib import suppress
from random import Random

import numpy as np
from PIL import Image, ImageFilter

from benchmarks.common.benchmark import TOTALS, benchmark
from benchmarks.common.cells import count_of
from benchmarks.common.corpora import MANUAL
from benchmarks.common.edits import collapse, type_edits, wrap
from benchmarks.common.keys import key, random_payload, rekeyed
from benchmarks.common.prose import prose_passages
from benchmarks.common.timing import Stopwatch, timed
from benchmarks.existing_text.trials import (
    marked_anew,
    null_counts,
    null_p,
    opened,
    outcome,
    wrong_total,
)
from countermark import CapacityError, detect, mark_document
from countermark.schemes.payload import Payload

CHARACTER_SCHEMES = ("whitesteg", "unispach", "homoglyph")
CHANGES = {
    "Untouched": lambda text, rng: text,
    "The first half": lambda text, rng: text[: len(text) // 2],
    "5% of words edited": lambda text, rng: type_edits(text, 0.05, rng),
    "Hard wrap at 72 columns": lambda text, rng: wrap(text),
    "Spaces collapsed": lambda text, rng: collapse(text),
}
# One passage in how many is tried, and how it is scanned.
SCANS = {
    "150 dpi, noise 10, skew to 1.5°": (1, {"noise": 10, "degrees": 1.5}),
    "The same as JPEG of quality 60": (11, {"noise": 10, "degrees": 1.5, "kind": "JPEG"}),
    "150 dpi, noise 25, skew to 4°, blur of 0.7 pixels": (
        11,
        {"noise": 25, "degrees": 4, "blur": 0.7},
    ),
    "200 dpi": (11, {"dpi": 200}),
    "300 dpi, scaled to 100": (11, {"dpi": 100, "drawn": 300}),
    "96 dpi": (11, {"dpi": 96}),
}
# The key, the bits of a payload that 500 words can hold, and one passage in how many is tried.
PAGE_KEYS = (("line-shift", 16, 1), ("line-shift-1", 0, 11), ("word-shift", 64, 1))


def _right(tally):
    return f"{tally['right']} of {tally.total()}"


def _spacing_column(name, texts):
    rng, tallies, other_key, human = Random(0), defaultdict(Counter), [], []
    for text in texts:
        profile, payload, marked = marked_anew(name, text, rng)
        for label, change in CHANGES.items():
            tallies[label][outcome(detect(change(marked, rng), profile), payload)] += 1
        other_key.append(null_p(marked, rekeyed(profile, rng)))
        human.append(null_p(text.replace(". ", ".  "), profile))
    cells = [tally["right"] for tally in tallies.values()]
    return [len(texts), *cells, null_counts(other_key)[0], null_counts(human)[0]], tallies.values()


def _tables(labels, columns):
    cells, tallies = zip(*columns, strict=True)
    total = wrong_total(tally for column in tallies for tally in column)
    return {"named": zip(labels, *cells, strict=True), "totals": [total]}


@benchmark(named=" | `whitesteg` | `unispach` | `homoglyph`", totals=TOTALS, quick={"each": 1})
def spacing(each=39, tuning=False):
    """The three character schemes on passages of 500 words, `each` of every kind."""
    texts = [text for _, text in prose_passages(each, tuning=tuning)]
    labels = ["Passages", *CHANGES, "Read with another key: p < 0.1"]
    labels += ["Unmarked, two spaces after each full stop: p < 0.1"]
    return _tables(labels, [_spacing_column(name, texts) for name in CHARACTER_SCHEMES])


def _scanned(pdf, rng, *, dpi=150, degrees=0.0, blur=0.0, noise=0.0, kind="BMP", drawn=None):
    """The first page as drawn by Poppler, which shares no code with the reader's PDFium."""
    command = ["pdftoppm", "-gray", "-singlefile", "-r", str(drawn or dpi)]
    image = Image.open(io.BytesIO(subprocess.check_output(command, input=pdf)))
    if drawn:
        image = image.resize([round(it * dpi / drawn) for it in image.size], Image.Resampling.BOX)
    if degrees:
        angle = rng.uniform(-degrees, degrees)
        image = image.rotate(angle, Image.Resampling.BILINEAR, fillcolor=255)
    pixels = np.asarray(image.filter(ImageFilter.GaussianBlur(blur)) if blur else image)
    if noise:
        grain = np.random.default_rng(rng.getrandbits(64)).normal(0, noise, pixels.shape)
        pixels = np.clip(20 + 0.85 * pixels + grain, 0, 255).astype(np.uint8)
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, kind, quality=60)
    return opened(f"page.{kind}", file.getvalue())


def _page_column(name, bits, stride, texts):
    rng, tallies, other_key, setting, reading = Random(0), defaultdict(Counter), [], [], []
    for number, text in list(enumerate(texts))[::stride]:
        profile, payload = rekeyed(key(name), rng), random_payload(bits, rng) if bits else None
        # `mark_document` would add the time of reading the page back.
        arguments = profile.keys[0], text, payload and Payload.parse(payload)
        pdf, took = timed(profile.scheme.typeset, *arguments, cpu=True)
        setting.append(took)
        watch, printed = Stopwatch(cpu=True), opened("marked.pdf", pdf)
        tallies["The PDF"][outcome(detect(printed, profile), payload)] += 1
        reading.append(watch.seconds)
        other_key.append(null_p(printed, rekeyed(profile, rng)))
        for label, (every, options) in SCANS.items():
            if number % every == 0:
                found = detect(_scanned(pdf, rng, **options), profile)
                tallies[label][outcome(found, payload)] += 1
    cells = [*map(_right, tallies.values())]
    cells += [f"{count} of {len(other_key)}" for count in null_counts(other_key)[::2]]
    cells += [f"{1000 * statistics.median(times):.0f} ms" for times in (setting, reading)]
    return cells, tallies.values()


@benchmark(
    named=" | `line-shift`, 16 bits | `bits=1`, no payload | `word-shift`, 64 bits",
    totals=TOTALS,
    quick={"each": 1},
)
def pages(each=39, tuning=False):
    """The page schemes, from the PDF and from simulated scans. Needs poppler-utils."""
    texts = [text for _, text in prose_passages(each, tuning=tuning)]
    labels = ["The PDF, untouched", *SCANS]
    labels += ["Read with another key: p < 0.1", "Read with another key: p < 3.17e-5"]
    labels += ["Median time to set a passage", "Median time to read its PDF"]
    return _tables(labels, [_page_column(*column, texts) for column in PAGE_KEYS])


@benchmark(totals=TOTALS, quick={"count": 1})
def web_pages(count=52):
    """Pages of Python's library manual as HTML, with their code and links. Needs python3.11-doc."""
    paths = Random(0).sample(sorted(MANUAL.glob("library/*.html")), count)
    files, payload, rows = [path.read_bytes() for path in paths], "0123456789abcdef", []
    watch = Stopwatch(cpu=True)
    for name in CHARACTER_SCHEMES:
        named = [False] * count
        for number, data in enumerate(files):
            with suppress(CapacityError):
                marked = mark_document(key(name), "page.html", data, payload=payload)
                named[number] = detect(opened("page.html", marked), key(name)).payload == payload
        rows.append([f"`{name}`: 64-bit payload named", count_of(named)])
    rate = len(CHARACTER_SCHEMES) * sum(map(len, files)) / watch.seconds / 1e6
    return {"totals": [*rows, ["Marking and reading again", f"{rate:.1f} MB of HTML a second"]]}
