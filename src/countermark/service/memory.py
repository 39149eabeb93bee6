"""A bound on what a file may take: a small PDF or DOCX can unpack to gigabytes.

It is kept from outside the worker. Refused an allocation, a parser may crash, call the file damaged
or return a part of it.
"""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import psutil

MAX_BYTES = 1_000_000_000
LOOK_SECONDS = 0.02


class WorkerMemory:
    def __init__(self, process: asyncio.subprocess.Process) -> None:
        self.exceeded = False
        self._process = process
        self._kept = 0

    @property
    def spent(self) -> bool:
        """The allocator may keep what a file took, and only a new process gives that back."""
        return self._kept > MAX_BYTES // 2

    @contextmanager
    def bounded(self) -> Iterator[None]:
        """Kills the worker if it grows by more than the bound meanwhile."""
        before = self._resident()
        watch = asyncio.create_task(self._watch(before + MAX_BYTES))
        try:
            yield
        finally:
            watch.cancel()
            self._kept += self._resident() - before

    async def _watch(self, most: int) -> None:
        while self._resident() <= most:
            await asyncio.sleep(LOOK_SECONDS)
        self.exceeded = True
        self._process.kill()

    def _resident(self) -> int:
        with suppress(psutil.NoSuchProcess):
            return int(psutil.Process(self._process.pid).memory_info().rss)
        return 0
