"""Files that appear whole or not at all."""

import os
import secrets
from collections.abc import Iterable
from pathlib import Path


def write_atomically(
    path: Path, chunks: Iterable[bytes], *, replace: bool = False, private: bool = True
) -> None:
    """Without `replace`, an existing file raises `FileExistsError`. Private means mode 0600."""
    draft = path.parent / f".{secrets.token_hex(8)}.part"
    mode = 0o600 if private else 0o666
    try:
        with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            file.writelines(chunks)
            file.flush()
            os.fsync(file.fileno())
        # Unlike a rename, a link fails if the name is taken, even in a race.
        (os.replace if replace else os.link)(draft, path)
    finally:
        draft.unlink(missing_ok=True)
