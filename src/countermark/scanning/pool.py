"""Detection for `scan` on one machine: in this process at first, and then in a pool of them.

Rows come in the order of the input, with a bounded number of documents in flight.
"""

import json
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
from countermark.detection.records import batches, examine_items
from countermark.errors import CountermarkError
from countermark.files.records import Item, items
from countermark.text.tokenizer import use_one_thread

# A worker takes a second or two to start, so a shorter scan runs in this process.
SECONDS_BEFORE_WORKERS = 1.0

_detector: Detector


class Input(NamedTuple):
    """A file to scan. `done` counts the records that an interrupted scan has written rows for."""

    path: Path
    size: int
    done: int = 0


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def remaining_batches(inputs: Iterable[Input], field: str | None) -> Iterator[list[Item]]:
    """The items that have no row yet. A batch may span several files."""
    return batches(item for it in inputs for item in islice(items(it.path, field), it.done, None))


def rows_of(detector: Detector, batch: list[Item], field: str | None) -> bytes:
    """One line of JSON for each item. Its last field, the length, is only for the summary."""
    found = examine_items(detector, batch, field)
    rows = (it.to_dict() | {"characters": len(it.record.text)} for it in found)
    return "".join([json.dumps(row) + "\n" for row in rows]).encode()


def pickled(detector: Detector) -> bytes:
    """The detector, keys included, as it is sent to a worker."""
    try:
        return pickle.dumps(detector)
    except (pickle.PicklingError, AttributeError, TypeError):
        raise CountermarkError(
            "this detector's weigher cannot be sent to other processes: scan with workers=1"
        ) from None


def _start_worker(keys: "multiprocessing.Queue[bytes]") -> None:
    """Load the detector from a pipe, so that keys are in no argument list, variable or file."""
    global _detector
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    use_one_thread()
    _detector = pickle.loads(keys.get())


def _exit_with_parent() -> None:
    """End this worker when its parent is killed, or it would wait for ever."""
    parent = multiprocessing.parent_process()
    assert parent
    parent.join()
    os._exit(1)


def _work(batch: list[Item], field: str | None) -> bytes:
    return rows_of(_detector, batch, field)


@contextmanager
def _interrupts_held() -> Iterator[None]:
    """Block SIGINT. A new worker inherits that, so Ctrl-C during its imports prints nothing."""
    if not hasattr(signal, "pthread_sigmask"):
        yield
        return
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _in_pool(
    detector: Detector, remaining: Iterable[list[Item]], field: str | None, workers: int
) -> Iterator[bytes]:
    context, packed = multiprocessing.get_context("spawn"), pickled(detector)
    # Passed as an argument, a large pickle would make the workers start one after another.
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
    detector: Detector, sources: list[Input], field: str | None, workers: int
) -> Generator[bytes]:
    """Batches of JSON lines, one line for each record."""
    remaining, warm_since = remaining_batches(sources, field), None
    for batch in remaining:
        if workers > 1 and warm_since and time.monotonic() - warm_since >= SECONDS_BEFORE_WORKERS:
            yield from _in_pool(detector, chain([batch], remaining), field, workers)
            return
        yield rows_of(detector, batch, field)
        warm_since = warm_since or time.monotonic()
