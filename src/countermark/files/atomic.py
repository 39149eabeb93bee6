"""Atomic file writes: a file appears whole or not at all."""

import os
import secrets
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from countermark.errors import CountermarkError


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


# Atomic folder writes: a folder appears whole or not at all, and never in place of anything.


def _workspace(folder: Path) -> TemporaryDirectory[str]:
    if folder.is_symlink() or (folder.exists() and (not folder.is_dir() or any(folder.iterdir()))):
        raise CountermarkError(f"{folder} exists already: name a new folder")
    if os.path.ismount(folder):
        raise CountermarkError(f"{folder} is a mount point: name a new folder inside it")
    try:
        folder.absolute().parent.mkdir(parents=True, exist_ok=True)
        return TemporaryDirectory(dir=folder.absolute().parent, prefix=".", suffix=".part")
    except OSError as error:
        raise CountermarkError(f"cannot write {folder}: {error.strerror}") from None


def check_new(folder: Path) -> None:
    """Raise if `new_folder` would, so that it shows before hours of work."""
    _workspace(folder).cleanup()


@contextmanager
def new_folder(folder: Path) -> Iterator[Path]:
    """Yield an empty temporary folder, which takes the name `folder` if the block ends well.

    If the name was taken meanwhile, the work is kept under another, which the error gives.
    """
    target = folder.absolute()
    with _workspace(folder) as parent:
        (temporary := Path(parent) / "new").mkdir()
        yield temporary
        try:
            # Windows renames onto no folder, not even an empty one. rmdir removes no other kind.
            with suppress(FileNotFoundError):
                target.rmdir()
            temporary.rename(target)
        except OSError as error:
            kept = temporary.rename(target.with_name(f"{target.name}-{secrets.token_hex(4)}"))
            raise CountermarkError(
                f"cannot write {folder}: {error.strerror}. The result is in {kept}"
            ) from None
