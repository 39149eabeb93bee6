"""Worker processes, fed in batches. One that hangs or crashes on a document is replaced."""

import asyncio
import logging
import os
import pickle
import sys
from asyncio.subprocess import PIPE
from collections import deque
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, nullcontext, suppress
from itertools import count
from typing import Any, NamedTuple

from countermark.errors import CountermarkError
from countermark.service import memory, worker
from countermark.service.jobs import Examine, ExamineFile, Failure, Job, KeysInUse, Result
from countermark.service.settings import Settings

# A batch holds whatever is waiting, up to these. Nothing waits for one to fill.
BATCH_TEXTS, BATCH_CHARACTERS = 16, 32_000
MAX_SHORT_WAITING, MAX_LONG_WAITING = 4096, 128
IDLE_SECONDS = 2.0

Outcome = tuple[KeysInUse, Result]

log = logging.getLogger("countermark")


class _Waiting(NamedTuple):
    turn: int
    size: int
    job: Job
    outcome: asyncio.Future[Outcome]


def _size(job: Job) -> int:
    """What may be slow, whatever its length, fills a batch by itself."""
    if isinstance(job, Examine):
        return max(len(job.text), BATCH_CHARACTERS // BATCH_TEXTS)
    return BATCH_CHARACTERS + 1


def any_long(jobs: Sequence[Job]) -> bool:
    return max(map(_size, jobs)) > BATCH_CHARACTERS


async def _exchange(process: asyncio.subprocess.Process, message: object) -> Any:
    assert process.stdin and process.stdout
    if process.stdin.is_closing():
        raise EOFError
    process.stdin.write(worker.frame(message))
    (length,) = worker.LENGTH.unpack(await process.stdout.readexactly(worker.LENGTH.size))
    return pickle.loads(await process.stdout.readexactly(length))


class Pool:
    def __init__(self, settings: Settings) -> None:
        self.keys = KeysInUse()
        self.running = self.lost = 0
        self._settings = settings
        self._short: deque[_Waiting] = deque()
        self._long: deque[_Waiting] = deque()
        self._turns = count()
        self._arrival = asyncio.Event()

    @property
    def waiting(self) -> int:
        return len(self._short) + len(self._long)

    async def run(self, jobs: Sequence[Job]) -> list[Outcome]:
        if len(self._short) >= MAX_SHORT_WAITING or (
            len(self._long) >= MAX_LONG_WAITING and any_long(jobs)
        ):
            return [(self.keys, Failure(503, "the service is busy: try again"))]
        loop = asyncio.get_running_loop()
        queued = [
            _Waiting(next(self._turns), _size(job), job, loop.create_future()) for job in jobs
        ]
        for one in queued:
            (self._long if one.size > BATCH_CHARACTERS else self._short).append(one)
        self._arrival.set()
        return [await one.outcome for one in queued]

    @asynccontextmanager
    async def started(self) -> AsyncIterator[None]:
        """Entered when every worker has loaded the keys."""
        workers = self._settings.workers
        # One worker takes short texts only, so that posts never queue behind books.
        lanes = [(self._short, self._long)] * max(1, workers - 1) + [(self._short,)]
        starts = [asyncio.get_running_loop().create_future() for _ in range(workers)]
        tasks = [
            asyncio.create_task(self._keep(*pair)) for pair in zip(lanes, starts, strict=False)
        ]
        try:
            await asyncio.gather(*starts)
            yield
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)

    async def _keep(self, lanes: Sequence[deque[_Waiting]], start: asyncio.Future[None]) -> None:
        """Keep one worker running."""
        while True:
            try:
                async with self._worker() as process:
                    if not start.done():
                        start.set_result(None)
                    await self._feed(process, lanes)
                self.lost += 1
            except (CountermarkError, OSError) as error:
                if not start.done():
                    return start.set_exception(error)
                log.error("cannot start a worker: %s", error)
                await asyncio.sleep(IDLE_SECONDS)
                # The workers that remain may be ones that take only short texts.
                stranded = [self._long] if self.running else [self._short, self._long]
                while batch := self._batch(stranded):
                    self._fail(batch, 503, "a worker cannot be started")

    @asynccontextmanager
    async def _worker(self) -> AsyncIterator[asyncio.subprocess.Process]:
        # -P: files in the current folder must not stand in for modules.
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-P", "-m", worker.__name__),
            stdin=PIPE,
            stdout=PIPE,
            env=os.environ | {"TOKENIZERS_PARALLELISM": "false"},
            start_new_session=True,
        )
        try:
            greeting = "a worker stopped as it started"
            with suppress(EOFError):
                greeting = await _exchange(process, self._settings)
            if isinstance(greeting, str):
                raise CountermarkError(greeting)
            self._note(greeting[0])
            self.running += 1
            try:
                yield process
            finally:
                self.running -= 1
        finally:
            with suppress(ProcessLookupError):
                process.kill()
            try:
                await process.wait()
            except asyncio.CancelledError:
                # The service is stopping, and must not leave this one unreaped.
                await process.wait()
                raise

    async def _feed(
        self, process: asyncio.subprocess.Process, lanes: Sequence[deque[_Waiting]]
    ) -> None:
        """Returns when the worker is lost. An idle one gets empty batches, to follow the keys."""
        held = memory.WorkerMemory(process)
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(IDLE_SECONDS):
                    while not any(lanes):
                        self._arrival.clear()
                        await self._arrival.wait()
            if process.returncode is not None:
                return log.error("an idle worker stopped, and is replaced")
            batch, seconds = self._batch(lanes), self._settings.max_seconds
            reads_file = any(isinstance(one.job, ExamineFile) for one in batch)
            try:
                async with asyncio.timeout(seconds):
                    with held.bounded() if reads_file else nullcontext():
                        keys, results = await _exchange(process, [one.job for one in batch])
            except TimeoutError:
                log.error("a worker took over %d s, and is replaced", seconds)
                return self._fail(batch, 413, f"this takes over the limit of {seconds} s")
            except EOFError:
                if held.exceeded:
                    reason = f"a file needs over {memory.MAX_BYTES // 10**6:,} MB of memory"
                    log.error("%s, so its worker is replaced", reason)
                    return self._fail(batch, 413, reason)
                log.error("a worker stopped, and is replaced")
                return self._fail(batch, 503, "a worker stopped while it read this")
            self._note(keys)
            for one, result in zip(batch, results, strict=True):
                self._settle(one, result)
            if held.spent or held.exceeded:
                return log.warning("a worker holds too much memory, and is replaced")

    def _batch(self, lanes: Sequence[deque[_Waiting]]) -> list[_Waiting]:
        lane = min(filter(None, lanes), key=lambda lane: lane[0].turn, default=None)
        batch: list[_Waiting] = []
        room = BATCH_CHARACTERS
        while lane and (not batch or lane[0].size <= room):
            room -= lane[0].size
            batch.append(lane.popleft())
        return batch

    def _settle(self, one: _Waiting, result: Result) -> None:
        if not one.outcome.cancelled():
            one.outcome.set_result((self.keys, result))

    def _fail(self, batch: list[_Waiting], status: int, reason: str) -> None:
        for one in batch:
            self._settle(one, Failure(status, reason))

    def _note(self, keys: KeysInUse) -> None:
        if keys.problem and not self.keys.problem:
            log.error("the keyring cannot be loaded, so no key is added: %s", keys.problem)
        if (keys.count, keys.identity) != (self.keys.count, self.keys.identity):
            log.info("keys in use: %d", keys.count)
        self.keys = keys
