"""Each feature through Python and through the command line, on a small input and a large one.

The text is the part of the GCIDE dictionary that no other benchmark reads. Python's time is that
of a call whose libraries and model are loaded. The command's time includes its start.
"""

import gzip
import html
import io
import itertools
import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from functools import cache
from pathlib import Path

import docx

import countermark
from countermark.evaluation.calibration import calibrate
from countermark.generation.prompts import bundled_prompts

SMALL = "HuggingFaceTB/SmolLM2-135M-Instruct"
numbers = itertools.count()


@cache
def words():
    with gzip.open("/usr/share/dictd/gcide.dict.dz", "rt", errors="ignore") as file:
        return [word for word in file.read()[20_000_000:].split() if word.rstrip(",.").isalpha()]


def paragraphs(count):
    """Of 100 words, or about 550 bytes. Each call goes on from the last, so no cache helps."""
    firsts = (100 * next(numbers) % (len(words()) - 100) for _ in range(count))
    return [" ".join(words()[first : first + 100]) for first in firsts]


def fresh(suffix):
    return Path(f"{next(numbers)}{suffix}")


def saved(suffix, count):
    parts, path = paragraphs(count), fresh(suffix)
    data = "\n\n".join(parts).encode()
    if suffix == ".html":
        data = "".join(f"<p>{html.escape(part)}</p>" for part in parts).encode()
    elif suffix == ".jsonl":
        data = "".join(json.dumps({"text": part}) + "\n" for part in parts).encode()
    elif suffix == ".pdf":
        data = countermark.mark_document("word-shift", "text.txt", data)
    elif suffix == ".docx":
        document, stream = docx.Document(), io.BytesIO()
        for part in parts:
            document.add_paragraph(part)
        document.save(stream)
        data = stream.getvalue()
    path.write_bytes(data)
    return path


def detecting(key, suffix=".txt", folder="keys"):
    def prepare(count):
        path, ring = saved(suffix, count), countermark.Keyring(folder)
        detector = countermark.Detector(ring[key] if key else ring)
        command = ["detect", path, "--keyring", folder, *(["--key", key] if key else [])]
        return lambda: detector.detect(countermark.read_document(path)), command

    return prepare


def marking(key, suffix=".txt", result=None):
    def prepare(count):
        path, profile = saved(suffix, count), keyring[key]
        command = ["mark", key, path, "-o", fresh(result or suffix)]
        return lambda: countermark.mark_document(profile, path.name, path.read_bytes()), command

    return prepare


def scanning(count):
    path, detector = saved(".jsonl", count), countermark.Detector("gumbel")
    command = ["scan", path, "--key", "gumbel", "-o", fresh(".jsonl")]
    return lambda: countermark.scan([path], fresh(".jsonl"), detector), command


def calibrating(count):
    command = ["calibrate", "gumbel", saved(".jsonl", count), "--no-save"]
    profile, texts = keyring["gumbel"], paragraphs(count)
    return lambda: calibrate(profile, texts), command


def generating(count):
    prompts, path = bundled_prompts()[:count], fresh(".jsonl")
    path.write_text("".join(json.dumps({"prompt": prompt}) + "\n" for prompt in prompts))
    options = {"model": model, "max_tokens": 50, "seed": 0}
    command = ["generate", "gumbel", "--prompts", path, "--max-tokens", 50, "--seed", 0]
    return lambda: countermark.generate("gumbel", prompts, **options), command


def making_a_key(_):
    ring, command = (
        countermark.Keyring("new"),
        ["keygen", "k", "--model", SMALL, "--keyring", "new"],
    )
    return lambda: ring.create(f"k{next(numbers)}", model=SMALL), command


def timed(call):
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def cell(prepare, count, warm):
    if warm:
        prepare(count)[0]()
    call, command = prepare(count)
    command = [sys.executable, "-m", "countermark", *map(str, command)]
    in_python = timed(call)
    as_command = timed(lambda: subprocess.run(command, check=True, capture_output=True))
    return f"{in_python * 1000:,.1f} ms | {as_command:.1f} s"


ROWS = {
    "`keygen`": (making_a_key, 1),
    "`generate`, 50 tokens a prompt": (generating, 1, 16),
    "`detect`, `gumbel`": (detecting("gumbel"), 4, 4000),
    "`detect`, 100 keys": (detecting(None, folder="hundred"), 4, 400),
    "`detect`, with a 32-bit payload search": (detecting("payload"), 4, 100),
    "`detect`, HTML": (detecting("gumbel", ".html"), 4, 4000),
    "`detect`, DOCX": (detecting("gumbel", ".docx"), 4, 4000),
    "`detect`, PDF": (detecting("gumbel", ".pdf"), 4, 400),
    "`detect`, `kth`": (detecting("kth"), 4, 100),
    "`detect`, `semstamp`": (detecting("semstamp"), 4, 100),
    "`detect`, `cals`": (detecting("cals"), 4, 100),
    "`detect`, `homoglyph`": (detecting("homoglyph"), 4, 4000),
    "`detect`, `unispach`": (detecting("unispach"), 4, 4000),
    "`detect`, `word-shift`": (detecting("word-shift", ".pdf"), 4, 100),
    "`mark`, `homoglyph`": (marking("homoglyph"), 4, 4000),
    "`mark`, `unispach`": (marking("unispach"), 4, 4000),
    "`mark`, `homoglyph` in HTML": (marking("homoglyph", ".html"), 4, 400),
    "`mark`, `homoglyph` in DOCX": (marking("homoglyph", ".docx"), 4, 400),
    "`mark`, `word-shift`": (marking("word-shift", result=".pdf"), 4, 400),
    "`scan`": (scanning, 100, 10_000),
    "`calibrate`": (calibrating, 100, 2000),
}

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as work:
        os.chdir(work)
        os.environ["COUNTERMARK_KEYRING"] = "keys"
        keyring, model = countermark.Keyring(), countermark.load_model(SMALL)
        os.environ["HF_HUB_OFFLINE"] = "1"
        for scheme in ("gumbel", "kth", "semstamp", "homoglyph", "unispach", "word-shift", "cals"):
            keyring.create(scheme, model=SMALL, scheme=scheme)
        keyring.create("payload", model=SMALL, payload_bits=32)
        hundred, first = countermark.Keyring("hundred"), keyring["gumbel"]
        for number in range(100):
            hundred.add(replace(first, name=f"k{number}", keys=first.scheme.keys_from(None)))
        for name, (prepare, *counts) in ROWS.items():
            cells = (f"{count:,} | {cell(prepare, count, count == counts[0])}" for count in counts)
            print(f"| {name} |", " | ".join(cells), "|", flush=True)
