"""Spacing and pages in docs/figures.md. `pages` needs pdftoppm, from Debian's poppler-utils.

python benchmarks/layout.py {spacing,pages,documents} [--each N] [--tuning]
"""

import argparse
import io
import math
import random
import statistics
import subprocess
import time
from collections import Counter
from pathlib import Path

import numpy as np
from characters import LOG_THRESHOLD, edit_words, wrap
from PIL import Image, ImageFilter
from prose import passages

from countermark import CountermarkError, Profile, detect, mark_document
from countermark.schemes.format import Homoglyph, LineShift, UniSpach, WhiteSteg, WordShift
from countermark.schemes.payload import Payload
from countermark.text.documents import extract


def outcome(findings, payload):
    if any(found.payload not in (None, payload) for found in findings):
        return "wrong"
    found = (it for it in findings if it.log_p < LOG_THRESHOLD)
    return "right" if any(it.payload == payload for it in found) else "lost"


def print_table(tallies, columns):
    print("| |", " | ".join(columns), "|")
    for row in dict.fromkeys(row for row, _ in tallies):
        cells = (tallies.get((row, column)) for column in columns)
        print(f"| {row} |", " | ".join(f"{it['right']} of {it.total()}" for it in cells), "|")
    print(sum(it["wrong"] for it in tallies.values()), "wrong payloads")


def print_nulls(name, log_ps):
    counts = {level: sum(it < math.log(level) for it in log_ps) for level in (0.1, 0.01, 3.17e-5)}
    print(f"{name}: of {len(log_ps)}, below each level: {counts}", flush=True)


def least_log_p(findings):
    return min((found.log_p for found in findings), default=0.0)


CHANGES = {
    "Untouched": lambda text, rng: text,
    "First half": lambda text, rng: text[: len(text) // 2],
    "5% of words edited": lambda text, rng: edit_words(text, 0.05, rng),
    "Hard wrap at 72 columns": lambda text, rng: wrap(text),
    "Spaces collapsed": lambda text, rng: " ".join(text.split()),
}


def spacing(texts):
    schemes = {scheme.name: scheme for scheme in (WhiteSteg(), UniSpach(), Homoglyph())}
    tallies = {(row, name): Counter() for row in CHANGES for name in schemes}
    for name, scheme in schemes.items():
        rng, other_key, human = random.Random(0), [], []
        for text in texts:
            key, payload = rng.randbytes(32), Payload(rng.getrandbits(64), 64)
            marked = "".join(scheme.embed(key, [text], payload))
            for row, change in CHANGES.items():
                tallies[row, name][outcome(scheme.read(key, change(marked, rng)), payload)] += 1
            other_key.append(least_log_p(scheme.read(rng.randbytes(32), marked)))
            human.append(least_log_p(scheme.read(key, text.replace(". ", ".  "))))
        print(f"{name}: median capacity {statistics.median(map(scheme.capacity, texts))} bits")
        print_nulls(f"{name}, another key", other_key)
        print_nulls(f"{name}, unmarked, with two spaces after each full stop", human)
    print_table(tallies, schemes)


def scanned(pdf, rng, *, dpi=150, degrees=0.0, blur=0.0, noise=0.0, kind="BMP", drawn=None):
    """The first page through Poppler, which shares no code with the reader's PDFium."""
    command = ["pdftoppm", "-gray", "-singlefile", "-r", str(drawn or dpi)]
    page = subprocess.run(command, input=pdf, capture_output=True, check=True).stdout
    image = Image.open(io.BytesIO(page))
    if drawn:
        image = image.resize([round(it * dpi / drawn) for it in image.size], Image.Resampling.BOX)
    if degrees:
        angle = rng.uniform(-degrees, degrees)
        image = image.rotate(angle, Image.Resampling.BILINEAR, fillcolor=255)
    pixels = np.asarray(image.filter(ImageFilter.GaussianBlur(blur)) if blur else image)
    if noise:
        grain = rng.standard_normal(pixels.shape, np.float32) * noise
        pixels = np.clip(20 + 0.85 * pixels.astype(np.float32) + grain, 0, 255).astype(np.uint8)
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, kind, quality=60)
    return extract(f"page.{kind}", file.getvalue(), scans=True)


# Name: one passage in how many is tried, and how it is scanned.
SCANS = {
    "150 dpi, noise 10, skew to 1.5 degrees": (1, {"noise": 10, "degrees": 1.5}),
    "150 dpi": (11, {}),
    "150 dpi, noise 25, skew to 4 degrees, blur 0.7": (
        11,
        {"noise": 25, "degrees": 4, "blur": 0.7},
    ),
    "150 dpi, noise 10, skew to 1.5 degrees, JPEG 60": (
        11,
        {"noise": 10, "degrees": 1.5, "kind": "JPEG"},
    ),
    "200 dpi": (11, {"dpi": 200}),
    "96 dpi": (11, {"dpi": 96}),
    "300 dpi scaled to 100": (11, {"dpi": 100, "drawn": 300}),
}
# Name: the scheme, a payload's bits that 500 words can hold, and one passage in how many is tried.
PAGE_SCHEMES = {
    "line-shift": (LineShift(), 16, 1),
    "line-shift, bits=1": (LineShift(bits=1), 0, 11),
    "word-shift": (WordShift(), 64, 1),
}


def pages(texts):
    tallies = {(row, name): Counter() for row in ("The PDF", *SCANS) for name in PAGE_SCHEMES}
    for name, (scheme, bits, stride) in PAGE_SCHEMES.items():
        rng, other_key, setting, reading = np.random.default_rng(0), [], [], []
        capacities = []
        for number, text in list(enumerate(texts))[::stride]:
            key, value = rng.bytes(32), int.from_bytes(rng.bytes(bits // 8))
            payload = Payload(value, bits) if bits else None
            start = time.process_time()
            try:
                pdf = scheme.typeset(key, text, payload)
            except CountermarkError as error:
                print(f"{name}, passage {number}: {error}")
                continue
            setting.append(time.process_time() - start)
            capacities.append(scheme.capacity(text))
            start = time.process_time()
            printed = extract("marked.pdf", pdf)
            tallies["The PDF", name][outcome(scheme.read(key, printed), payload)] += 1
            reading.append(time.process_time() - start)
            other_key.append(least_log_p(scheme.read(rng.bytes(32), printed)))
            for row, (every, options) in SCANS.items():
                if number % every == 0:
                    findings = scheme.read(key, scanned(pdf, rng, **options))
                    tallies[row, name][outcome(findings, payload)] += 1
        print(f"{name}: median capacity {statistics.median(capacities)} bits")
        times = [round(1000 * statistics.median(it)) for it in (setting, reading)]
        print(f"{name}: median ms of CPU to set and to read a PDF: {times}")
        print_nulls(f"{name}, another key", other_key)
    print_table(tallies, PAGE_SCHEMES)


def documents(texts):
    """Pages of Python's manual, from Debian's python3.11-doc, with all their code and links."""
    paths = sorted(Path("/usr/share/doc/python3.11/html/library").glob("*.html"))
    files = [path.read_bytes() for path in random.Random(0).sample(paths, len(texts) // 4)]
    for name in ("whitesteg", "unispach", "homoglyph"):
        key, tally = Profile.create(name, scheme=name, secret=bytes(32)), Counter()
        start = time.process_time()
        for data in files:
            try:
                marked = mark_document(key, "page.html", data, payload="0123456789abcdef")
            except CountermarkError:
                tally["refused"] += 1
            else:
                tally[detect(extract("page.html", marked), key).payload] += 1
        rate = sum(map(len, files)) / (time.process_time() - start) / 1e6
        print(f"{name}: {dict(tally)}; marked and read again at {rate:.1f} MB/s of HTML")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (spacing, pages, documents)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--each", type=int, default=39, help="passages of each kind")
    parser.add_argument("--tuning", action="store_true")
    options = parser.parse_args()
    parts[options.part]([text for _, text in passages(options.each, tuning=options.tuning)])
