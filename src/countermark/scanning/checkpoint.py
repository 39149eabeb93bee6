"""The checkpoint of a scan: a hash of its job on one line, and then a row for each record."""

import json
import os
from array import array
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from countermark.detection.lengths import LENGTHS, length_class
from countermark.errors import CountermarkError
from countermark.files.atomic import write_atomically
from countermark.stats.corrections import discovery_threshold

# Inside a string these quotes would be escaped, so each can only be the field itself.
_MARKED, _ERROR, _AFTER_FILE = b'"verdict": "marked"', b'"verdict": null', b', "position": '
_PARTLY_READ = b'"unread": ["'
_BEFORE_LENGTH = b', "characters": '


@dataclass(frozen=True)
class LengthCount:
    """How many documents have a length in this range of `characters`, and how many are marked."""

    characters: str
    documents: int
    marked: int


@dataclass(frozen=True)
class ScanSummary:
    """The counts of a scan. `partly_read` counts the documents whose `unread` is not empty."""

    documents: int
    marked: int
    discoveries: int
    errors: int
    partly_read: int = 0
    by_length: tuple[LengthCount, ...] = ()


def _rows(checkpoint: Path) -> Iterator[bytes]:
    with checkpoint.open("rb") as file:
        yield from islice(file, 1, None)


def _has_rows(checkpoint: Path) -> bool:
    return checkpoint.exists() and any(_rows(checkpoint))


@contextmanager
def locked_checkpoint(output: Path) -> Iterator[Path]:
    """The checkpoint's path, locked against other scans."""
    # Imported here because it brings asyncio, which would slow the start of every command.
    from filelock import FileLock, Timeout

    if os.path.lexists(output):
        raise CountermarkError(f"{output} exists already")
    checkpoint, lock = (output.with_name(f".{output.name}.{suffix}") for suffix in ("part", "lock"))
    try:
        held = FileLock(lock).acquire(timeout=0)
    except Timeout:
        raise CountermarkError(f"another scan is writing {output}") from None
    try:
        with held:
            yield checkpoint
    finally:
        if not _has_rows(checkpoint):
            checkpoint.unlink(missing_ok=True)
            lock.unlink(missing_ok=True)


def resume(checkpoint: Path, job: bytes) -> list[int]:
    """The number of rows in the checkpoint for each file. What a crash cut short is dropped."""
    if not _has_rows(checkpoint):
        write_atomically(checkpoint, [job], replace=True, private=False)
    counts: list[int] = []
    with checkpoint.open("r+b") as file:
        if file.readline() != job:
            raise CountermarkError(
                f"{checkpoint} is from a scan of other files, keys or options: "
                "delete it to start anew"
            )
        end, current = file.tell(), b"\0"
        for line in file:
            # After a power cut, blocks that were never written read as zeros.
            if not line.endswith(b"}\n") or b"\0" in line:
                break
            if not line.startswith(current):
                current = b"".join(line.partition(_AFTER_FILE)[:2])
                counts.append(0)
            counts[-1] += 1
            end += len(line)
        file.truncate(end)
    return counts


def finish(checkpoint: Path, output: Path, rate: float) -> ScanSummary:
    """Write the output, adding `discovery` to each row (Benjamini and Yekutieli, 2001)."""
    documents = errors = partly_read = 0
    log10_ps = array("d")
    lengths: Counter[tuple[str, bool]] = Counter()
    for line in _rows(checkpoint):
        failed = _ERROR in line
        documents, errors = documents + (not failed), errors + failed
        partly_read += _PARTLY_READ in line
        if not failed:
            characters = int(line.rpartition(_BEFORE_LENGTH)[2][:-2])
            lengths[length_class(characters), _MARKED in line] += 1
        if _MARKED in line:
            log10_ps.append(json.loads(line)["log10_p"])
    if not documents:
        first = json.loads(next(_rows(checkpoint)))["error"]
        checkpoint.unlink()
        raise CountermarkError(f"no document could be read: {first}")
    threshold = discovery_threshold(log10_ps, documents, rate)
    passing = (log10_p <= threshold for log10_p in log10_ps)

    def completed(line: bytes) -> bytes:
        found = _MARKED in line and next(passing)
        row = line.rpartition(_BEFORE_LENGTH)[0]
        return row + (b', "discovery": true}\n' if found else b', "discovery": false}\n')

    write_atomically(output, map(completed, _rows(checkpoint)), private=False)
    checkpoint.unlink()
    discoveries = sum(log10_p <= threshold for log10_p in log10_ps)
    counts = (
        LengthCount(n, lengths[n, False] + lengths[n, True], lengths[n, True]) for n in LENGTHS
    )
    by_length = tuple(it for it in counts if it.documents)
    return ScanSummary(documents, len(log10_ps), discoveries, errors, partly_read, by_length)
