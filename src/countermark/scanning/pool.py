"""Detection on all cores, in order, with a bounded number of documents in flight."""

import multiprocessing
import os
import pickle
import signal
import threading
import time
from collections import deque
from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import BrokenExecutor, Future, ProcessPoolExecutor
from contextlib import contextmanager
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

from countermark.detection.detector import Detector
from countermark.detection.records import Examined, examined, json_lines
from countermark.errors import CountermarkError
from countermark.files.records import Unread, read, unread
from countermark.text.tokenizer import use_one_thread

BATCH_CHARACTERS, BATCH_RECORDS = 500_000, 1000
# A worker takes a second or two to start, which a short scan does not repay.
SECONDS_BEFORE_WORKERS = 1.0

_detector: Detector


class Source(NamedTuple):
    """A file to scan, and how many of its records have their rows already."""

    path: Path
    size: int
    done: int = 0


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def batches(sources: Iterable[Source], field: str) -> Iterator[list[Unread]]:
    batch, size = [], 0
    for source in sources:
        for item in islice(unread(source.path, field), source.done, None):
            batch.append(item)
            # A packed or Word file may hold many times its size.
            size += 10 * source.size if isinstance(item, Path) else len(item.text)
            if size >= BATCH_CHARACTERS or len(batch) >= BATCH_RECORDS:
                yield batch
                batch, size = [], 0
    if batch:
        yield batch


def rows_of(detector: Detector, batch: list[Unread], field: str) -> bytes:
    return json_lines(detector, [read(item, field) for item in batch])


def examine_file(
    detector: Detector, path: Path, field: str, *, shades: bool = False
) -> Iterator[Examined]:
    """In this process."""
    for batch in batches([Source(path, 0)], field):
        yield from examined(detector, [read(item, field) for item in batch], shades=shades)


def pickled(detector: Detector) -> bytes:
    try:
        return pickle.dumps(detector)
    except (pickle.PicklingError, AttributeError, TypeError):
        raise CountermarkError(
            "this detector's weigher cannot be sent to other processes: scan with workers=1"
        ) from None


def _start_worker(keys: "multiprocessing.Queue[bytes]") -> None:
    """The keys arrive through a pipe, so they are in no argument list, variable or file."""
    global _detector
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    use_one_thread()
    _detector = pickle.loads(keys.get())


def _exit_with_parent() -> None:
    """A pool's workers would otherwise wait for ever after their parent is killed."""
    parent = multiprocessing.parent_process()
    assert parent
    parent.join()
    os._exit(1)


def _work(batch: list[Unread], field: str) -> bytes:
    return rows_of(_detector, batch, field)


@contextmanager
def _interrupts_held() -> Iterator[None]:
    """A worker born meanwhile inherits this, so Ctrl-C during its imports prints no traceback."""
    if not hasattr(signal, "pthread_sigmask"):
        yield
        return
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _in_pool(
    detector: Detector, remaining: Iterable[list[Unread]], field: str, workers: int
) -> Iterator[bytes]:
    context, packed = multiprocessing.get_context("spawn"), pickled(detector)
    # As an argument, so much would keep each worker waiting until the one before had started.
    keys = context.Queue()
    keys.cancel_join_thread()
    for _ in range(workers):
        keys.put(packed)
    pool = ProcessPoolExecutor(workers, context, _start_worker, (keys,))
    pending: deque[Future[bytes]] = deque()
    try:
        for batch in remaining:
            with _interrupts_held():
                pending.append(pool.submit(_work, batch, field))
            if len(pending) > 2 * workers:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    except BrokenExecutor:
        raise CountermarkError(
            "a worker died, perhaps for want of memory: run again with fewer workers to resume"
        ) from None
    finally:
        pool.shutdown(cancel_futures=True)
        keys.close()


def detect_all(
    detector: Detector, sources: list[Source], field: str, workers: int
) -> Generator[bytes]:
    """Batches of JSON lines, one line for each record."""
    remaining, warm_since = batches(sources, field), None
    for batch in remaining:
        if workers > 1 and warm_since and time.monotonic() - warm_since >= SECONDS_BEFORE_WORKERS:
            yield from _in_pool(detector, chain([batch], remaining), field, workers)
            return
        yield rows_of(detector, batch, field)
        warm_since = warm_since or time.monotonic()
