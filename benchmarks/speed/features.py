"""Each feature through Python and through the command line, on a small input and a large one.

A job is a function of the input's size. It returns a Python call, the arguments of the command
that does the same, and the folder of its keyring.
"""

import html
import io
import json
import subprocess
import tempfile
from contextlib import chdir
from dataclasses import replace
from functools import cache, partial
from itertools import count
from pathlib import Path
from random import Random

import docx

import countermark
from benchmarks.common.benchmark import benchmark
from benchmarks.common.commands import command
from benchmarks.common.corpora import corpus
from benchmarks.common.keys import key, rekeyed
from benchmarks.common.timing import seconds
from countermark import Detector, Keyring
from countermark.evaluation.calibration import calibrate
from countermark.generation.prompts import bundled_prompts

SCHEMES = ("gumbel", "kth", "semstamp", "homoglyph", "unispach", "word-shift", "cals")
_numbers = count()


@cache
def _words():
    """From the part of the dictionary that no other benchmark reads."""
    return [word for word in corpus("dictionary, last part").split() if word.rstrip(",.").isalpha()]


def _paragraphs(size):
    """Of 100 words each. Every call goes on from the last, so that no cache helps."""
    firsts = (100 * next(_numbers) % (len(_words()) - 100) for _ in range(size))
    return [" ".join(_words()[first : first + 100]) for first in firsts]


def _fresh(suffix):
    return Path(f"{next(_numbers)}{suffix}")


def _saved(suffix, size):
    parts, path = _paragraphs(size), _fresh(suffix)
    data = "\n\n".join(parts).encode()
    if suffix == ".html":
        data = "".join(f"<p>{html.escape(part)}</p>" for part in parts).encode()
    elif suffix == ".jsonl":
        data = "".join(json.dumps({"text": part}) + "\n" for part in parts).encode()
    elif suffix == ".pdf":
        data = countermark.mark_document(key("word-shift"), "text.txt", data)
    elif suffix == ".docx":
        document, stream = docx.Document(), io.BytesIO()
        for part in parts:
            document.add_paragraph(part)
        document.save(stream)
        data = stream.getvalue()
    path.write_bytes(data)
    return path


def _detecting(folder, suffix, size):
    path, detector = _saved(suffix, size), Detector(Keyring(folder))
    return lambda: detector.detect(countermark.read_document(path)), ["detect", path], folder


def _marking(name, suffix, size):
    path, profile = _saved(suffix, size), Keyring(name)[name]
    arguments = ["mark", name, path, "-o", _fresh(".pdf" if name == "word-shift" else suffix)]
    return lambda: countermark.mark_document(profile, path.name, path.read_bytes()), arguments, name


def _scanning(size):
    path, detector = _saved(".jsonl", size), Detector(Keyring("gumbel"))
    call = partial(countermark.scan, [path], _fresh(".jsonl"), detector)
    return call, ["scan", path, "-o", _fresh(".jsonl")], "gumbel"


def _calibrating(size):
    call = partial(calibrate, Keyring("gumbel")["gumbel"], _paragraphs(size))
    return call, ["calibrate", "gumbel", _saved(".jsonl", size), "--no-save"], "gumbel"


def _generating(size):
    prompts, path = bundled_prompts()[:size], _fresh(".jsonl")
    path.write_text("".join(json.dumps({"prompt": prompt}) + "\n" for prompt in prompts))
    options = {"model": countermark.load_model(key("gumbel").model), "max_tokens": 50, "seed": 0}
    call = partial(countermark.generate, key("gumbel"), prompts, **options)
    return (
        call,
        ["generate", "gumbel", "--prompts", path, "--max-tokens", 50, "--seed", 0],
        "gumbel",
    )


def _making_a_key(size):
    call = partial(Keyring("new").create, f"k{next(_numbers)}", model=key("gumbel").model)
    return call, ["keygen", "k", "--model", key("gumbel").model], "new"


JOBS = {
    "`keygen`": (_making_a_key, 1),
    "`generate`, 50 tokens a prompt": (_generating, 1, 16),
    "`detect`, `gumbel`": (partial(_detecting, "gumbel", ".txt"), 4, 4000),
    "`detect`, 100 keys": (partial(_detecting, "hundred", ".txt"), 4, 400),
    "`detect`, with a 32-bit payload search": (partial(_detecting, "payload", ".txt"), 4, 100),
    "`detect`, HTML": (partial(_detecting, "gumbel", ".html"), 4, 4000),
    "`detect`, DOCX": (partial(_detecting, "gumbel", ".docx"), 4, 4000),
    "`detect`, PDF": (partial(_detecting, "gumbel", ".pdf"), 4, 400),
    "`detect`, `kth`": (partial(_detecting, "kth", ".txt"), 4, 100),
    "`detect`, `semstamp`": (partial(_detecting, "semstamp", ".txt"), 4, 100),
    "`detect`, `cals`": (partial(_detecting, "cals", ".txt"), 4, 100),
    "`detect`, `homoglyph`": (partial(_detecting, "homoglyph", ".txt"), 4, 4000),
    "`detect`, `unispach`": (partial(_detecting, "unispach", ".txt"), 4, 4000),
    "`detect`, `word-shift`": (partial(_detecting, "word-shift", ".pdf"), 4, 100),
    "`mark`, `homoglyph`": (partial(_marking, "homoglyph", ".txt"), 4, 4000),
    "`mark`, `unispach`": (partial(_marking, "unispach", ".txt"), 4, 4000),
    "`mark`, `homoglyph` in HTML": (partial(_marking, "homoglyph", ".html"), 4, 400),
    "`mark`, `homoglyph` in DOCX": (partial(_marking, "homoglyph", ".docx"), 4, 400),
    "`mark`, `word-shift`": (partial(_marking, "word-shift", ".txt"), 4, 400),
    "`scan`": (_scanning, 100, 10_000),
    "`calibrate`": (_calibrating, 100, 2000),
}


def _cells(job, size):
    call, arguments, keyring = job(size)
    line = command(*arguments, "--keyring", keyring)
    in_python = seconds(call)
    as_command = seconds(subprocess.run, line, check=True, capture_output=True)
    return [size, f"{in_python * 1000:,.1f} ms", f"{as_command:.1f} s"]


@benchmark(
    times=" | Size | Python | Command | Size | Python | Command",
    quick={"large": False},
)
def feature_times(large=True):
    """Each feature's time as a call with its libraries loaded, and as a command with its start."""
    keyrings, rng, rows = {name: [key(name)] for name in SCHEMES}, Random(0), []
    keyrings["payload"] = [key("gumbel", payload_bits=32)]
    keyrings["hundred"] = [replace(rekeyed(key("gumbel"), rng), name=f"k{n}") for n in range(100)]
    with tempfile.TemporaryDirectory() as work, chdir(work):
        for folder, profiles in keyrings.items():
            for profile in profiles:
                Keyring(folder).add(profile)
        for label, (job, small, *larger) in JOBS.items():
            # An untimed call loads the job's libraries and kernels.
            job(small)[0]()
            rows.append([label, *_cells(job, small)])
            rows[-1] += _cells(job, *larger) if large and larger else ["", "", ""]
    return {"times": rows}
