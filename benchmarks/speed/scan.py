"""The time and memory of `scan` as a corpus or one document grows."""

import filecmp
import json
import subprocess
import tempfile
import time
from contextlib import suppress
from itertools import count
from pathlib import Path

import psutil

from benchmarks.common.benchmark import TOTALS, benchmark
from benchmarks.common.commands import command, keyring_of
from benchmarks.common.corpora import SOURCES, corpus, human_passages
from benchmarks.common.environments import call_in
from benchmarks.common.keys import key
from benchmarks.common.timing import Stopwatch, seconds
from benchmarks.common.workspace import ROOT
from countermark import Detector


def _start(keyring, source, output, *, ray=False):
    scan = command("scan", source, "-o", output, "--keyring", keyring.folder, "--json")
    scan = [ROOT / "tools/loopback-only", *scan, "--ray", "local"] if ray else scan
    return psutil.Popen(scan, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)


def _measured(keyring, label, source):
    """A row, and the scan's summary. Memory is sampled 20 times a second."""
    watch, process, peak = Stopwatch(), _start(keyring, source, source.with_suffix(".out")), 0
    while process.poll() is None:
        with suppress(psutil.NoSuchProcess):
            family = [process, *process.children(recursive=True)]
            peak = max(peak, sum(member.memory_info().rss for member in family))
        time.sleep(0.05)
    took, summary = watch.seconds, json.loads(process.stdout.read())
    label = f"{label}, {source.stat().st_size / 1e6:,.0f} MB"
    return [label, summary["documents"], f"{took:.1f} s", f"{peak / 1e6:.0f} MB"], summary


def _json_lines(path, megabytes):
    with path.open("w") as file:
        for seed in count():
            for text in human_passages(1000, 200, 5000, seed=seed):
                file.write(json.dumps({"text": text}) + "\n")
            if file.tell() >= megabytes * 1e6:
                break
    return path


def _same(source, output):
    same = filecmp.cmp(output, source.with_suffix(".out"), shallow=False)
    return "The same bytes" if same else "Other bytes"


def _killed_and_resumed(keyring, source):
    resumed, draft = source.with_name("resumed"), source.with_name(".resumed.part")
    process, half = _start(keyring, source, resumed), source.with_suffix(".out").stat().st_size / 2
    while not draft.exists() or draft.stat().st_size < half:
        if process.poll() is not None:
            return "It ended before it could be killed"
        time.sleep(0.02)
    process.kill()
    process.wait()
    _start(keyring, source, resumed).wait()
    return _same(source, resumed)


def _on_ray(keyring, source):
    watch, output = Stopwatch(), source.with_name("ray")
    _start(keyring, source, output, ray=True).wait()
    return f"{_same(source, output)}, in {watch.seconds:.1f} s"


def _scans(corpus_megabytes, document_megabytes, ray):
    with tempfile.TemporaryDirectory() as folder, keyring_of([key("gumbel")]) as keyring:
        # The first run compiles the kernels.
        _measured(keyring, "", _json_lines(Path(folder, "first.jsonl"), 1))
        tenth = _json_lines(Path(folder, "tenth.jsonl"), corpus_megabytes / 10)
        whole = _json_lines(Path(folder, "whole.jsonl"), corpus_megabytes)
        (smaller, _), (larger, summary) = (
            _measured(keyring, "JSON Lines", it) for it in (tenth, whole)
        )
        rows, alone, detect = [smaller, larger], [], Detector(keyring).detect
        for megabytes in (document_megabytes / 10, document_megabytes):
            # The same blend at each size, since the sources differ in tokens a byte.
            text = "".join((3 * corpus(it))[: int(megabytes * 1e6 / 3)] for it in SOURCES)
            (path := Path(folder, "document.txt")).write_text(text, "utf-8")
            path.with_suffix(".out").unlink(missing_ok=True)
            rows.append(_measured(keyring, "One document", path)[0])
            detect(text)
            alone.append(f"{seconds(detect, text, cpu=True):.2g} s")
        totals = [
            ["Larger corpus: `marked` by chance", summary["marked"]],
            ["Larger corpus: discoveries", summary["discoveries"]],
            ["Smaller corpus, killed half-way and resumed", _killed_and_resumed(keyring, tenth)],
            [
                "Smaller corpus on a local Ray, with its start",
                _on_ray(keyring, tenth) if ray else "",
            ],
            ["`detect` alone on the two documents", ", ".join(alone)],
        ]
    return {"times": rows, "totals": totals}


@benchmark(
    times="Input | Documents | Time | Peak memory",
    totals=TOTALS,
    quick={"corpus_megabytes": 1, "document_megabytes": 0.1, "ray": False},
)
def scan_speed(corpus_megabytes=1000, document_megabytes=30, ray=True):
    """Each size and a tenth of it, under tokenizers 1, which it installs beside the usual."""
    return call_in("tokenizers-1", _scans, corpus_megabytes, document_megabytes, ray)
