"""Detection on a Ray cluster, with the same batches and rows as in a pool of processes."""

import logging
import os
import pickle
from collections.abc import Generator, Iterator
from contextlib import chdir, contextmanager
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

from countermark.detection.detector import Detector
from countermark.errors import CountermarkError, needs_extra
from countermark.scanning.pool import Input, pickled, remaining_batches, rows_of
from countermark.text.tokenizer import use_one_thread

# One task lists the records of this many files or bytes, and one detects over a block of them.
SHARD_FILES, SHARD_BYTES, BLOCK_BYTES = 1000, 16_000_000, 4_000_000
LISTING_TASKS = 2


def own_version() -> str:
    from importlib.metadata import version

    return version("countermark")


@dataclass(frozen=True)
class _Job:
    """The settings of a scan. `detector` is an object reference, since Ray logs its arguments."""

    detector: Any
    field: str | None
    folder: str
    version: str


def _shards(sources: list[Input]) -> Iterator[list[Input]]:
    shard, size = [], 0
    for source in sources:
        shard.append(source)
        size += source.size
        if size >= SHARD_BYTES or len(shard) >= SHARD_FILES:
            yield shard
            shard, size = [], 0
    if shard:
        yield shard


def _row(value: object) -> dict[str, bytes]:
    return {"pickle": pickle.dumps(value)}


def _mismatch(shard: list[Input], job: _Job) -> str | None:
    """How this machine's version or files differ from the caller's, if they do."""
    if own_version() != job.version:
        return f"a machine of the cluster has Countermark {own_version()}, not {job.version}"
    for path, size, _ in shard:
        there = Path(job.folder, path)
        if not os.path.lexists(there) or (there.is_file() and there.stat().st_size != size):
            return f"{there} is missing or differs on a machine of the cluster: use shared storage"
    return None


def _list(row: dict[str, bytes], job: _Job) -> Iterator[dict[str, bytes]]:
    """The batches of some files. An error travels as a row, since Ray buries a raised one."""
    shard = pickle.loads(row["pickle"])
    if problem := _mismatch(shard, job):
        yield _row(CountermarkError(problem))
        return
    with chdir(job.folder):
        yield from map(_row, remaining_batches(shard, job.field))


@lru_cache(maxsize=1)
def _detector(reference: Any) -> Detector:
    import ray

    use_one_thread()
    detector: Detector = pickle.loads(ray.get(reference))
    return detector


def _detect(row: dict[str, bytes], job: _Job) -> dict[str, bytes]:
    if isinstance(batch := pickle.loads(row["pickle"]), CountermarkError):
        return row
    try:
        with chdir(job.folder):
            return _row(rows_of(_detector(job.detector), batch, job.field))
    except CountermarkError as error:
        return _row(CountermarkError(str(error)))


@contextmanager
def _connected(address: str) -> Iterator[None]:
    """A connection that the caller made is used, and left open."""
    import ray

    if ray.is_initialized():
        yield
        return
    if address.startswith("ray://"):
        raise CountermarkError('scan takes no ray:// address: run it on the cluster, with "auto"')
    try:
        ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
    except (ConnectionError, ValueError, RuntimeError) as error:
        reason = str(error).strip().partition("\n")[0]
        raise CountermarkError(f"cannot reach Ray at {address!r}: {reason}") from None
    logging.getLogger("ray.data").setLevel(logging.ERROR)
    try:
        yield
    finally:
        ray.shutdown()


def detect_on_ray(
    detector: Detector, sources: list[Input], field: str | None, workers: int | None, address: str
) -> Generator[bytes]:
    """Batches of JSON lines, one line for each record, in order."""
    with needs_extra("ray"):
        import ray
        import ray.data

    relative = not all(source.path.is_absolute() for source in sources)
    folder = str(Path.cwd()) if relative else Path.cwd().anchor
    with _connected(address):
        job = _Job(ray.put(pickled(detector)), field, folder, own_version())
        shards = list(map(_row, _shards(sources)))
        dataset: Any = ray.data.from_items(shards, override_num_blocks=len(shards))
        dataset.context.execution_options.preserve_order = True
        dataset.context.target_max_block_size = BLOCK_BYTES
        dataset.context.enable_progress_bars = False
        # Steps that ask for the same resources are fused, which would keep a file on one core.
        pool = ray.data.TaskPoolStrategy
        listing = pool(min(LISTING_TASKS, len(shards)))
        dataset = dataset.flat_map(_list, fn_args=[job], num_cpus=0, compute=listing)
        dataset = dataset.map(_detect, fn_args=[job], compute=pool(workers))
        try:
            for row in dataset.iter_rows():
                if isinstance(lines := pickle.loads(row["pickle"]), CountermarkError):
                    raise lines
                yield lines
        except ray.exceptions.RayError as error:
            reason = str(error).strip().rpartition("\n")[2]
            raise CountermarkError(f"Ray failed, and the same call resumes: {reason}") from None
