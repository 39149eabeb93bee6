"""Time and memory of `scan` as the corpus grows, and a run that is killed and resumed."""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from corpus import human_passages


def start(corpus, output):
    options = ["-o", output, "--keyring", "runs/keys", "--key", "gumbel"]
    command = [sys.executable, "-m", "countermark", "scan", corpus, *options]
    return subprocess.Popen(command, stdout=subprocess.DEVNULL)


def resident_megabytes(process):
    """Of the scan and its workers together."""
    command = ["ps", "-o", "rss=", "--pid", str(process.pid), "--ppid", str(process.pid)]
    sizes = subprocess.run(command, capture_output=True, text=True).stdout.split()
    return sum(map(int, sizes)) / 1000


with tempfile.TemporaryDirectory() as name:
    for count in (10_000, 100_000):
        corpus, output = Path(name, f"{count}.jsonl"), Path(name, f"{count}.out")
        passages = human_passages(count, min_chars=200, max_chars=5000, seed=count)
        corpus.write_text("".join(json.dumps({"text": text}) + "\n" for text in passages))
        began, process, peak = time.perf_counter(), start(corpus, output), 0.0
        while process.poll() is None:
            peak = max(peak, resident_megabytes(process))
            time.sleep(0.2)
        seconds, size = time.perf_counter() - began, corpus.stat().st_size / 1e6
        rows = [json.loads(line) for line in output.read_text().splitlines()]
        marked, found = (sum(map(bool, (row[f] for row in rows))) for f in ("key", "discovery"))
        print(f"{count:,} documents, {size:.0f} MB: {seconds:.1f} s, peak {peak:.0f} MB")
        print(f"  {marked} marked by chance, {found} discoveries")

    corpus, resumed = Path(name, "10000.jsonl"), Path(name, "resumed.out")
    process, draft = start(corpus, resumed), Path(name, ".resumed.out.part")
    while not draft.exists() or draft.read_bytes().count(b"\n") < 5000:
        time.sleep(0.1)
    process.kill()
    process.wait()
    start(corpus, resumed).wait()
    same = resumed.read_bytes() == Path(name, "10000.out").read_bytes()
    print("killed half-way and resumed, the output is the same:", same)
