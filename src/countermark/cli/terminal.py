"""Printing. Whatever came from a user or a model stays text."""

import json
import os
import stat
import sys
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rich.progress import Progress

# Escape sequences could redraw the screen, and with it the verdict. Offsets must not move.
_CONTROLS = dict.fromkeys({*range(32), *range(127, 160)} - {9, 10}, "\ufffd") | {13: " "}


def inert(text: str) -> str:
    return text.translate(_CONTROLS)


def tell(message: object) -> None:
    """A remark beside the output, on one line of standard error."""
    print(inert(str(message)).replace("\n", " "), file=sys.stderr)


def complain(error: object) -> None:
    tell(f"error: {error}")


def print_json(record: dict[str, Any]) -> None:
    print(json.dumps(record, allow_nan=False), flush=True)


def write(text: str) -> None:
    """Exactly `text`, as UTF-8, unless a terminal would obey it."""
    sys.stdout.flush()
    sys.stdout.buffer.write((inert(text) if sys.stdout.isatty() else text).encode())
    sys.stdout.buffer.flush()


def progress_bar() -> "Progress":
    """On standard error, if a person is watching it and no pager or `head` shares the screen."""
    from rich.console import Console
    from rich.progress import Progress

    return Progress(
        console=Console(stderr=True),
        transient=True,
        disable=not sys.stderr.isatty() or stat.S_ISFIFO(os.fstat(1).st_mode),
        redirect_stdout=False,
    )
