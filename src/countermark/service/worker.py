"""A worker process. It answers batches of jobs on its standard streams until they close."""

import logging
import os
import pickle
import signal
import struct
import sys
from contextlib import suppress
from typing import Any

from countermark.errors import CountermarkError
from countermark.service.examiner import Examiner

LENGTH = struct.Struct("!Q")
LOG_FORMAT = "%(asctime)s %(levelname)s %(message)s"


def frame(message: object) -> bytes:
    data = pickle.dumps(message)
    return LENGTH.pack(len(data)) + data


def _receive() -> Any:
    sys.stdin.buffer.read(LENGTH.size)
    return pickle.load(sys.stdin.buffer)


def main() -> None:
    # The service stops its workers itself, after the requests in progress are answered.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    if sys.platform != "win32":
        import resource

        # A core dump would put keys and texts on disk.
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    logging.basicConfig(format=LOG_FORMAT)
    with suppress(EOFError, BrokenPipeError), os.fdopen(os.dup(1), "wb") as replies:
        # Whatever a library prints must not get among the replies.
        os.dup2(2, 1)
        try:
            examiner = Examiner(_receive())
        except CountermarkError as error:
            replies.write(frame(str(error)))
            return
        results: list[Any] = []
        while True:
            replies.write(frame((examiner.keys, results)))
            replies.flush()
            results = examiner.work(_receive())


if __name__ == "__main__":
    main()
