"""The error for a keyring whose files cannot be read or written."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from countermark.errors import KeyringError


@contextmanager
def keyring_access(folder: Path | None) -> Iterator[None]:
    """A block whose `OSError` becomes a `KeyringError` that names the file, or else `folder`."""
    try:
        yield
    except OSError as error:
        path = error.filename or folder
        raise KeyringError(f"cannot use the keyring: {path}: {error.strerror}") from None
