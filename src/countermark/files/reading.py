"""Files and streams to text, or one line that says why not."""

import re
import sys
from codecs import BOM_UTF16_BE, BOM_UTF16_LE
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from countermark.errors import InputError

MAX_BYTES = 32_000_000
STDIN = Path("-")
JSON_LINES = (".jsonl", ".ndjson")
TABLES = (".csv", ".tsv", ".xlsx", ".xlsm", ".parquet")
NOT_TEXT = "binary or not UTF-8: save it as UTF-8 text"

_LINE_END = re.compile(r"\r\n?")


def display_name(path: Path) -> str:
    return "standard input" if path == STDIN else str(path)


def read_bytes(path: Path) -> bytes:
    try:
        if path == STDIN:
            data = sys.stdin.buffer.read(MAX_BYTES + 1)
        else:
            with path.open("rb") as file:
                data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    if len(data) > MAX_BYTES:
        limit = f"{MAX_BYTES // 10**6} MB"
        raise InputError(f"{display_name(path)} is over the limit of {limit}: split it")
    return data


def read_text(path: Path) -> str:
    return decode(display_name(path), read_bytes(path))


def encoding_of(data: bytes) -> str:
    """Excel and PowerShell write UTF-16, and say so with a byte-order mark."""
    return {BOM_UTF16_LE: "utf-16-le", BOM_UTF16_BE: "utf-16-be"}.get(data[:2], "utf-8")


def decode(name: str, data: bytes) -> str:
    """Line ends and a byte-order mark are kept, so offsets count the file's own characters."""
    problem = f"{name} is {NOT_TEXT}"
    try:
        text = data.decode(encoding_of(data))
    except UnicodeDecodeError:
        raise InputError(problem) from None
    if "\0" in text:
        raise InputError(problem)
    return text


def _trimmed(text: str) -> str:
    return text.removeprefix("\ufeff").strip()


def read_lines(path: Path) -> list[tuple[int, str]]:
    """The lines that hold something, stripped, with their numbers."""
    # Joining files leaves their byte-order marks at the starts of lines.
    lines = map(_trimmed, _LINE_END.sub("\n", read_text(path)).split("\n"))
    return [(number, line) for number, line in enumerate(lines, start=1) if line]


def matching(names: Iterable[str], field: str) -> list[str]:
    """The names that are `field`, or failing that, that are but for case and spaces."""
    loose = [name for name in names if name.strip().casefold() == field.casefold()]
    return [name for name in loose if name == field] or loose


def read_secret(path: Path) -> bytes:
    """A binary file as it is, and a text file without what editors put in and around it."""
    data = read_bytes(path)
    encoding = encoding_of(data)
    with suppress(UnicodeDecodeError):
        text = _LINE_END.sub("\n", _trimmed(data.decode(encoding)))
        # Random bytes that happen to open like UTF-16 would often decode, but not to ASCII.
        if encoding == "utf-8" or text.isascii():
            return text.encode()
    return data
