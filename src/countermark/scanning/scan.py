"""Detect over a corpus: one row a document, resumable, with false discoveries controlled."""

import hashlib
import json
import os
from collections.abc import Callable, Iterable
from contextlib import closing
from pathlib import Path

from countermark.detection.detector import Detector
from countermark.errors import CountermarkError
from countermark.files.formats import COLUMNAR, format_named
from countermark.files.records import files
from countermark.scanning.checkpoint import ScanSummary, finish, locked_checkpoint, resume
from countermark.scanning.cluster import detect_on_ray, own_version
from countermark.scanning.pool import Input, detect_all, usable_cores

DEFAULT_DISCOVERY_RATE = 0.01
# Changes when the rows of a checkpoint do.
_ROW_FORMAT = 2


def _stamps(paths: list[Path]) -> dict[Path, tuple[int, int]]:
    """Each file's size and time. One that is named twice would count twice among discoveries."""
    if not paths:
        raise CountermarkError("name at least one file or folder to scan")
    for path in paths:
        path.stat()
    stamps, seen = {}, set()
    for path in files(paths):
        if (name := os.path.normpath(path.absolute())) not in seen:
            seen.add(name)
            status = path.stat() if path.exists() else path.lstat()
            stamps[path] = (0, 0) if path.is_dir() else (status.st_size, status.st_mtime_ns)
    return stamps


def _job(stamps: dict[Path, tuple[int, int]], field: str | None, detector: Detector) -> bytes:
    """A hash of all that the rows depend on. A scan resumes only if it is unchanged."""
    job = [
        _ROW_FORMAT,
        own_version(),
        list(map(str, stamps)),
        list(stamps.values()),
        field,
        detector.identity,
    ]
    return hashlib.sha256(json.dumps(job).encode()).hexdigest().encode() + b"\n"


def _remaining(stamps: dict[Path, tuple[int, int]], counts: list[int]) -> list[Input]:
    """The files still to scan, from the last one that has rows in the checkpoint."""
    sources = [Input(path, size) for path, (size, _) in stamps.items()]
    if counts:
        sources[: len(counts)] = [sources[len(counts) - 1]._replace(done=counts[-1])]
    return sources


def scan(
    paths: Iterable[str | Path],
    output: str | Path,
    detector: Detector | None = None,
    *,
    field: str | None = None,
    discovery_rate: float = DEFAULT_DISCOVERY_RATE,
    workers: int | None = None,
    ray: str | None = None,
    on_progress: Callable[[int], None] = lambda done: None,
) -> ScanSummary:
    """Write a row for each document in `paths` to `output`. Call it again to resume.

    Workers are new processes, so a script that calls this needs `if __name__ == "__main__":`.
    With `ray`, an address such as "auto", they are tasks on that cluster.
    """
    output, detector = Path(output), detector or Detector()
    if not 0 < discovery_rate < 1:
        raise CountermarkError("the discovery rate must lie between 0 and 1")
    if format_named(output.name) in COLUMNAR:
        raise CountermarkError(f"a scan writes JSON Lines: call it {output.stem}.jsonl")
    if workers is not None and workers < 1:
        raise CountermarkError("a scan needs at least one worker")
    try:
        stamps = _stamps(list(map(Path, [paths] if isinstance(paths, str | Path) else paths)))
        with locked_checkpoint(output) as checkpoint:
            counts = resume(checkpoint, _job(stamps, field, detector))
            sources, done = _remaining(stamps, counts), sum(counts)
            if ray is None:
                rows = detect_all(detector, sources, field, workers or usable_cores())
            else:
                rows = detect_on_ray(detector, sources, field, workers, ray)
            with closing(rows), checkpoint.open("ab") as file:
                for lines in rows:
                    file.write(lines)
                    file.flush()
                    on_progress(done := done + lines.count(b"\n"))
            return finish(checkpoint, output, discovery_rate)
    except OSError as error:
        raise CountermarkError(
            f"cannot scan: {error.filename2 or error.filename or output}: {error.strerror}"
        ) from None
