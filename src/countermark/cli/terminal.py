"""Prints for the command line, so that no user's or model's text can control the terminal."""

import io
import json
import os
import stat
import sys
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rich.progress import Progress

# Each character is replaced by exactly one, so that offsets into a text do not move.
_UNSAFE = [
    *range(0x20),  # C0 controls: an escape sequence could redraw the screen, verdict and all
    *range(0x7F, 0xA0),  # C1 controls
    *range(0x2028, 0x202F),  # line and paragraph separators, bidi embeddings and overrides
    *range(0x2066, 0x2070),  # bidi isolates, and deprecated shaping controls
    *range(0xD800, 0xE000),  # lone surrogates, which cannot be encoded, or come out as raw bytes
]
_IN_TEXT = dict.fromkeys(_UNSAFE, "\ufffd") | str.maketrans("\t\n\r", "\t\n ")
_IN_LINE = _IN_TEXT | str.maketrans("\t\n\u061c\u200e\u200f", "  \ufffd\ufffd\ufffd")


def escape_unencodable_output() -> None:
    """Have the standard streams escape what their encoding lacks, as cp1252 lacks Cyrillic."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")


def inert(text: str) -> str:
    """A text of many lines, without the characters that a terminal would obey."""
    return text.translate(_IN_TEXT)


def one_line(message: object) -> str:
    """A message as one inert line, so that no name in it can start a line of its own."""
    return str(message).translate(_IN_LINE)


def paragraph(lines: Iterable[object]) -> str:
    """Inert lines, all but the first indented."""
    return "\n  ".join(map(one_line, lines))


def say(*lines: object) -> None:
    """Print a paragraph on standard output, one line for each argument."""
    print(paragraph(lines), flush=True)


def tell(message: object) -> None:
    """Print a remark beside the output, on one line of standard error."""
    print(one_line(message), file=sys.stderr)


def complain(error: object) -> None:
    tell(f"error: {error}")


def print_json(record: dict[str, Any]) -> None:
    print(json.dumps(record, allow_nan=False), flush=True)


def write(text: str) -> None:
    """Exactly `text`, as UTF-8, unless a terminal would obey it."""
    sys.stdout.flush()
    shown = inert(text) if sys.stdout.isatty() else text
    sys.stdout.buffer.write(shown.encode(errors="backslashreplace"))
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
