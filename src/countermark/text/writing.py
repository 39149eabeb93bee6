"""Atomic file writes: a file appears whole or not at all."""

import os
import secrets
from collections.abc import Iterable
from pathlib import Path


def _publish(temporary: Path, path: Path) -> None:
    """Give a finished file its name, or raise `FileExistsError`, even in a race.

    A plain rename would overwrite. A hard link does not, but FAT and many network and container
    mounts have none, and they disagree on the error for that.
    """
    try:
        os.link(temporary, path)
    except FileExistsError:
        raise
    except OSError:
        # Only one writer can create the name, and it then replaces nothing but its own empty file.
        path.touch(mode=0o600, exist_ok=False)
        try:
            temporary.replace(path)
        finally:
            if temporary.exists():
                path.unlink()


def write_atomically(
    path: Path, chunks: Iterable[bytes], *, replace: bool = False, private: bool = True
) -> None:
    """Write `chunks` to a temporary file beside `path`, and then give it that name.

    Without `replace`, an existing file raises `FileExistsError`. Private means mode 0600.
    """
    temporary = path.parent / f".{secrets.token_hex(8)}.part"
    mode = 0o600 if private else 0o666
    try:
        with open(temporary, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            file.writelines(chunks)
            file.flush()
            os.fsync(file.fileno())
        (os.replace if replace else _publish)(temporary, path)
    finally:
        temporary.unlink(missing_ok=True)
