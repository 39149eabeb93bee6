"""Detect over a corpus: one row a document, resumable, with false discoveries controlled."""

import hashlib
import json
import os
from array import array
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from countermark.detection.detector import Detector
from countermark.detection.workers import detect_all
from countermark.errors import CountermarkError
from countermark.stats.discoveries import discovery_threshold
from countermark.text.records import files, records
from countermark.text.writing import write_atomically

DEFAULT_DISCOVERY_RATE = 0.01


@dataclass(frozen=True)
class ScanSummary:
    documents: int
    marked: int
    discoveries: int
    errors: int


def _job(inputs: list[Path], field: str, detector: Detector) -> bytes:
    """Rows may be reused only if this is unchanged."""
    stamps = [(str(path), path.stat().st_size, path.stat().st_mtime_ns) for path in inputs]
    job = json.dumps([stamps, field, detector.identity])
    return hashlib.sha256(job.encode()).hexdigest().encode() + b"\n"


def _resume(draft: Path, job: bytes) -> int:
    """How many whole rows the draft holds. A row that was cut short is dropped."""
    if not draft.exists():
        write_atomically(draft, [job], private=False)
    with draft.open("r+b") as file:
        if file.readline() != job:
            raise CountermarkError(
                f"{draft} is from a scan of other files, keys or options: delete it to start anew"
            )
        done, end = 0, file.tell()
        for line in file:
            if line.endswith(b"\n"):
                done, end = done + 1, end + len(line)
        file.truncate(end)
    return done


def _rows(draft: Path) -> Iterator[bytes]:
    with draft.open("rb") as file:
        yield from islice(file, 1, None)


def _finish(draft: Path, output: Path, rate: float) -> ScanSummary:
    """Whether a document is a discovery depends on all the others, so it is added last."""
    verdicts: Counter[str | None] = Counter()
    log10_ps = array("d")
    for row in map(json.loads, _rows(draft)):
        verdicts[row["verdict"]] += 1
        if row["verdict"] == "marked":
            log10_ps.append(row["log10_p"])
    documents = verdicts.total() - verdicts[None]
    threshold = discovery_threshold(log10_ps, documents, rate)

    def completed(line: bytes) -> bytes:
        # Inside a string these quotes would be escaped, so this can only be the verdict.
        found = b'"verdict": "marked"' in line and json.loads(line)["log10_p"] <= threshold
        return line[:-2] + (b', "discovery": true}\n' if found else b', "discovery": false}\n')

    write_atomically(output, map(completed, _rows(draft)), private=False)
    draft.unlink()
    discoveries = sum(log10_p <= threshold for log10_p in log10_ps)
    return ScanSummary(documents, verdicts["marked"], discoveries, verdicts[None])


def scan(
    paths: Iterable[str | Path],
    output: str | Path,
    detector: Detector | None = None,
    *,
    field: str = "text",
    discovery_rate: float = DEFAULT_DISCOVERY_RATE,
    workers: int | None = None,
    on_progress: Callable[[int], None] = lambda done: None,
) -> ScanSummary:
    """Write a row for each document in `paths` to `output`. Call it again to resume.

    Workers are new processes, so a script that calls this needs `if __name__ == "__main__":`.
    """
    # Imported here because it brings asyncio, which would slow the start of every command.
    from filelock import FileLock, Timeout

    output, detector = Path(output), detector or Detector()
    draft, lock = (output.with_name(f".{output.name}.{suffix}") for suffix in ("part", "lock"))
    if not 0 < discovery_rate < 1:
        raise CountermarkError("the discovery rate must lie between 0 and 1")
    if output.exists():
        raise CountermarkError(f"{output} exists already")
    inputs = list(files(map(Path, [paths] if isinstance(paths, str | Path) else paths)))
    try:
        job = _job(inputs, field, detector)
        with FileLock(lock, timeout=0):
            done = _resume(draft, job)
            remaining = islice(records(inputs, field), done, None)
            with draft.open("ab") as file:
                for lines in detect_all(detector, remaining, workers or os.cpu_count() or 1):
                    file.write("".join(lines).encode())
                    file.flush()
                    on_progress(done := done + len(lines))
            summary = _finish(draft, output, discovery_rate)
    except Timeout:
        raise CountermarkError(f"another scan is writing {output}") from None
    except OSError as error:
        raise CountermarkError(
            f"cannot scan: {error.filename or output}: {error.strerror}"
        ) from None
    lock.unlink(missing_ok=True)
    return summary
