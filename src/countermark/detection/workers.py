"""Detection on all cores, in order, with a bounded number of documents in flight."""

import json
import multiprocessing
import os
import signal
import threading
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from itertools import chain

from countermark.detection.detector import Detector
from countermark.detection.rows import detect_record, row
from countermark.text.records import Record

BATCH_CHARACTERS, BATCH_RECORDS = 500_000, 1000
# A worker takes a second or two to start, which the first few batches do not repay.
BATCHES_BEFORE_WORKERS = 4

_detector: Detector


def _batches(records: Iterable[Record]) -> Iterator[list[Record]]:
    batch, size = [], 0
    for record in records:
        batch.append(record)
        size += len(record.text)
        if size >= BATCH_CHARACTERS or len(batch) >= BATCH_RECORDS:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def _lines(detector: Detector, batch: list[Record]) -> list[str]:
    found = (None if record.error else detect_record(detector, record) for record in batch)
    return [json.dumps(row(*pair)) + "\n" for pair in zip(batch, found, strict=True)]


def _start_worker(detector: Detector) -> None:
    """The keys arrive through a pipe, so they are in no argument list, variable or file."""
    global _detector
    _detector = detector
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    """A pool's workers would otherwise wait for ever after their parent is killed."""
    parent = multiprocessing.parent_process()
    assert parent
    parent.join()
    os._exit(1)


def _work(batch: list[Record]) -> list[str]:
    return _lines(_detector, batch)


def detect_all(detector: Detector, records: Iterable[Record], workers: int) -> Iterator[list[str]]:
    """Batches of JSON lines, one line for each record."""
    batches = _batches(records)
    for count, batch in enumerate(batches):
        if workers > 1 and count >= BATCHES_BEFORE_WORKERS:
            break
        yield _lines(detector, batch)
    else:
        return
    pool = ProcessPoolExecutor(
        workers, multiprocessing.get_context("spawn"), _start_worker, (detector,)
    )
    pending: deque[Future[list[str]]] = deque()
    try:
        for later in chain([batch], batches):
            pending.append(pool.submit(_work, later))
            if len(pending) > 2 * workers:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
