"""Files that may be compressed, as bytes or as lines."""

import bz2
import gzip
import io
import lzma
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from countermark.errors import InputError, needs_extra
from countermark.files.reading import MAX_BYTES, encoding_of


def _open_zstandard(path: Path) -> Any:
    with needs_extra("tables"):
        import pyarrow
    return pyarrow.input_stream(path, compression="zstd")


_UNPACKERS: dict[str, Callable[[Path], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": _open_zstandard,
    ".zstd": _open_zstandard,
}


def unpacked_path(path: Path) -> Path:
    return path.with_suffix("") if path.suffix.lower() in _UNPACKERS else path


def _open(path: Path) -> Any:
    unpack = _UNPACKERS.get(path.suffix.lower())
    return unpack(path) if unpack else path.open("rb")


def head(path: Path) -> bytes:
    """The content, up to one byte past the limit."""
    with _open(path) as file:
        return bytes(file.read(MAX_BYTES + 1))


def content(path: Path) -> bytes:
    if len(data := head(path)) > MAX_BYTES:
        raise InputError(f"{path} holds over {MAX_BYTES // 10**6} MB: split it")
    return data


def lines(path: Path) -> Iterator[str]:
    """An overlong line is cut off after the limit, and bad bytes come as lone surrogates."""
    raw = io.BufferedReader(_open(path))
    # These two codecs drop the byte-order mark.
    encoding = "utf-8-sig" if encoding_of(raw.peek(2)) == "utf-8" else "utf-16"
    with io.TextIOWrapper(raw, encoding, "surrogateescape", newline="") as file:
        while line := file.readline(MAX_BYTES + 1):
            rest = line
            while len(rest) > MAX_BYTES and not rest.endswith(("\n", "\r")):
                rest = file.readline(MAX_BYTES + 1)
            yield line


def flaw(raw: str) -> str | None:
    """What is wrong with text that came from `lines`."""
    if len(raw) > MAX_BYTES:
        return f"over the limit of {MAX_BYTES:,} characters"
    try:
        raw.isascii() or raw.encode()
    except UnicodeEncodeError:
        return "not UTF-8: save the file as UTF-8"
    return None
