"""An append-only file of JSON objects, which several processes may read and write at once."""

import json
import os
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from countermark.errors import KeyringError

LOCK_SECONDS = 30

Entry = dict[str, Any]


class Position(NamedTuple):
    """How far a journal was read. The last line and the file's time show whether it was edited."""

    offset: int = 0
    last_line: bytes = b""
    stamp: tuple[int, int, int] | None = None


class Reading(NamedTuple):
    """The entries after a position, or all if `is_whole`. A damaged line gives an empty entry."""

    entries: list[Entry]
    position: Position
    is_whole: bool = False


def _entry(line: bytes) -> Entry:
    try:
        return dict(json.loads(line))
    except (ValueError, TypeError, RecursionError):
        return {}


class Journal:
    """The journal at `path`, beside the profile of its key. Without a path it is kept in memory."""

    def __init__(self, path: Path | None = None) -> None:
        self.path = path and path.absolute()
        self._unstored: list[Entry] = []
        # If set, why nothing may be added.
        self.refusal: str | None = None

    def read(self, since: Position | None = None) -> Reading:
        """What was appended `since`. That costs one system call if there is nothing."""
        since = since or Position()
        if self.path is None:
            entries = self._unstored[since.offset :]
            return Reading(entries, Position(since.offset + len(entries)))
        with self._access():
            try:
                return self._read_file(self.path, since)
            except FileNotFoundError:
                # A worker on another machine has no keyring, and keeps what it was sent.
                is_here = since.stamp and self.path.with_suffix(".json").exists()
                return Reading([], Position(), True) if is_here else Reading([], since)

    def locked(self) -> AbstractContextManager[object]:
        """Keep other writers out, so that what is read stays true until `append`."""
        if self.refusal:
            raise KeyringError(self.refusal)
        return nullcontext() if self.path is None else self._locked_file(self.path)

    def append(self, entries: Iterable[Entry]) -> None:
        """Store the entries for good. The caller holds the lock."""
        if self.path is None:
            self._unstored += entries
        elif data := "".join(f"{json.dumps(it, ensure_ascii=False)}\n" for it in entries):
            with open(self.path, "a+b", opener=partial(os.open, mode=0o600)) as file:
                # A writer that died may have left half a line.
                file.seek(max(file.tell() - 1, 0))
                opening = "" if file.read(1) in b"\n" else "\n"
                file.write((opening + data).encode(errors="backslashreplace"))
                file.flush()
                os.fsync(file.fileno())

    @staticmethod
    def _read_file(path: Path, since: Position) -> Reading:
        status = path.stat()
        if (stamp := (status.st_ino, status.st_mtime_ns, status.st_size)) == since.stamp:
            return Reading([], since)
        with path.open("rb") as file:
            file.seek(since.offset - len(since.last_line))
            has_grown = since.stamp and since.stamp[0] == stamp[0] and since.stamp[2] < stamp[2]
            if is_whole := not has_grown or file.read(len(since.last_line)) != since.last_line:
                since = Position(file.seek(0))
            lines = file.readlines()
        # A line without its end may still be being written, so it is read again next time.
        unended = [_entry(lines.pop())] if lines and not lines[-1].endswith(b"\n") else []
        entries = [*(_entry(line) for line in lines if line.strip()), *filter(None, unended)]
        last_line = lines[-1] if lines else since.last_line
        position = Position(since.offset + sum(map(len, lines)), last_line, stamp)
        return Reading(entries, position, is_whole)

    @contextmanager
    def _locked_file(self, path: Path) -> Iterator[None]:
        from filelock import FileLock, Timeout

        if not path.with_suffix(".json").exists():
            raise KeyringError(f"cannot write {path}: its key is no longer there")
        with self._access():
            try:
                with FileLock(path.with_name(f".{path.name}.lock"), LOCK_SECONDS):
                    yield
            except Timeout:
                raise KeyringError(f"another process has kept {path} locked") from None

    @contextmanager
    def _access(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise KeyringError(f"cannot use the keyring: {self.path}: {error.strerror}") from None
