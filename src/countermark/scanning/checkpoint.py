"""The rows of a scan that is under way: a line that names the job, then a line a record."""

import json
import os
from array import array
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from countermark.errors import CountermarkError
from countermark.files.atomic import write_atomically
from countermark.stats.corrections import discovery_threshold

# Inside a string these quotes would be escaped, so each can only be the field itself.
_MARKED, _UNREAD, _AFTER_FILE = b'"verdict": "marked"', b'"verdict": null', b', "position": '


@dataclass(frozen=True)
class ScanSummary:
    documents: int
    marked: int
    discoveries: int
    errors: int


def _rows(draft: Path) -> Iterator[bytes]:
    with draft.open("rb") as file:
        yield from islice(file, 1, None)


def _has_rows(draft: Path) -> bool:
    return draft.exists() and any(_rows(draft))


@contextmanager
def draft_of(output: Path) -> Iterator[Path]:
    """The place for the draft, which no other scan can use meanwhile."""
    # Imported here because it brings asyncio, which would slow the start of every command.
    from filelock import FileLock, Timeout

    if os.path.lexists(output):
        raise CountermarkError(f"{output} exists already")
    draft, lock = (output.with_name(f".{output.name}.{suffix}") for suffix in ("part", "lock"))
    try:
        held = FileLock(lock).acquire(timeout=0)
    except Timeout:
        raise CountermarkError(f"another scan is writing {output}") from None
    try:
        with held:
            yield draft
    finally:
        if not _has_rows(draft):
            draft.unlink(missing_ok=True)
            lock.unlink(missing_ok=True)


def resume(draft: Path, job: bytes) -> list[int]:
    """How many rows the draft holds for each file so far. What a crash cut short is dropped."""
    if not _has_rows(draft):
        write_atomically(draft, [job], replace=True, private=False)
    counts: list[int] = []
    with draft.open("r+b") as file:
        if file.readline() != job:
            raise CountermarkError(
                f"{draft} is from a scan of other files, keys or options: delete it to start anew"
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


def finish(draft: Path, output: Path, rate: float) -> ScanSummary:
    """Whether a document is a discovery depends on all the others, so it is added last."""
    documents = errors = 0
    log10_ps = array("d")
    for line in _rows(draft):
        unread = _UNREAD in line
        documents, errors = documents + (not unread), errors + unread
        if _MARKED in line:
            log10_ps.append(json.loads(line)["log10_p"])
    if not documents:
        first = json.loads(next(_rows(draft)))["error"]
        draft.unlink()
        raise CountermarkError(f"no document could be read: {first}")
    threshold = discovery_threshold(log10_ps, documents, rate)
    passing = (log10_p <= threshold for log10_p in log10_ps)

    def completed(line: bytes) -> bytes:
        found = _MARKED in line and next(passing)
        return line[:-2] + (b', "discovery": true}\n' if found else b', "discovery": false}\n')

    write_atomically(output, map(completed, _rows(draft)), private=False)
    draft.unlink()
    discoveries = sum(log10_p <= threshold for log10_p in log10_ps)
    return ScanSummary(documents, len(log10_ps), discoveries, errors)
