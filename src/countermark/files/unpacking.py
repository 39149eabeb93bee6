"""A file or a member of a container as a stream: its true format, its bytes and its lines."""

import io
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import IO, Any, Self

from countermark.errors import InputError, needs_extra
from countermark.files import formats
from countermark.files.formats import Format, Kind
from countermark.files.reading import MAX_BYTES, STDIN, display_name, encoding_of, read_bytes

MAX_DEPTH, MAX_MEMBERS = 8, 100_000
# A file may expand to the larger of these: a size in bytes, and a multiple of its own size.
MAX_EXPANDED_BYTES, MAX_EXPANSION = 8 * MAX_BYTES, 100

_OPENING_BYTES = 4096
# Reading such a file at once is quicker than opening it twice.
_SMALL_BYTES = 1 << 16


class LimitError(InputError):
    """A file's containers passed a limit, so that nothing more of that file is read."""


class Budget:
    """How many more members and expanded bytes the containers within one file may give."""

    def __init__(self, size: int = 0) -> None:
        self._limit = max(MAX_EXPANDED_BYTES, MAX_EXPANSION * size)
        self._members = self._bytes = 0

    def spend(self, name: str, size: int, members: int = 1) -> None:
        self._members, self._bytes = self._members + members, self._bytes + size
        if self._members > MAX_MEMBERS:
            raise LimitError(f"{name} passes the limit of {MAX_MEMBERS:,} members: split it")
        if self._bytes > self._limit:
            raise LimitError(f"{name} unpacks to over {self._limit // 10**6:,} MB: split it")


@dataclass(frozen=True)
class Source:
    """Bytes to be read, with their place.

    `file` is the outermost file, and `part` the path within its archives. `position` and `id` are
    those of a message or a WARC record. `name` is for messages, and its suffix suggests the
    format, as `media_type` does. `format` is settled by `recognised`.
    """

    file: str
    name: str
    content: Path | bytes | Callable[[], IO[bytes]]
    size: int = 0
    part: str | None = None
    position: int | None = None
    id: str | None = None
    media_type: str | None = None
    charset: str | None = None
    depth: int = 0
    format: Format = formats.TEXT

    @classmethod
    def of_bytes(cls, name: str, data: bytes) -> Self:
        return cls(name, name, data, len(data))

    @classmethod
    def of_path(cls, path: Path) -> Self:
        """Standard input and pipes are read at once, since they cannot be opened twice."""
        if path == STDIN or not path.is_file():
            return cls(str(path), display_name(path), data := read_bytes(path), len(data))
        name, size = str(path), path.stat().st_size
        return cls(name, name, path.read_bytes() if size <= _SMALL_BYTES else path, size)

    def inner(self, name: str, content: Any, size: int, **place: Any) -> Self:
        """A file within this one. It has this one's place, but for what `place` gives."""
        if self.depth >= MAX_DEPTH:
            raise InputError(f"{self.name} is nested over {MAX_DEPTH} deep")
        own: dict[str, Any] = {"media_type": None, "charset": None, "depth": self.depth + 1} | place
        return replace(self, name=name, content=content, size=size, **own)

    def open(self) -> IO[bytes]:
        if isinstance(self.content, Path):
            return self.content.open("rb")
        return io.BytesIO(self.content) if isinstance(self.content, bytes) else self.content()

    def head(self, size: int | None = None) -> bytes:
        """The opening bytes: by default, up to one past the limit."""
        with self.open() as file:
            return bytes(file.read(size or MAX_BYTES + 1))

    def data(self) -> bytes:
        if len(data := self.head()) > MAX_BYTES:
            raise InputError(f"{self.name} is over the limit of {MAX_BYTES // 10**6} MB: split it")
        return data

    def loaded(self) -> Self:
        """The same, in memory, so that it outlives its container and can go to another process."""
        if not callable(self.content):
            return self
        return replace(self, content=(data := self.data()), size=len(data))

    def lines(self) -> Iterator[str]:
        """An overlong line is cut off after the limit, and bad bytes come as lone surrogates."""
        # These two codecs drop the byte-order mark.
        encoding = "utf-8-sig" if encoding_of(self.head(2)) == "utf-8" else "utf-16"
        with io.TextIOWrapper(self.open(), encoding, "surrogateescape", newline="") as file:
            while line := file.readline(MAX_BYTES + 1):
                rest = line
                while len(rest) > MAX_BYTES and not rest.endswith(("\n", "\r")):
                    rest = file.readline(MAX_BYTES + 1)
                yield line


def flaw(raw: str) -> str | None:
    """What is wrong with text that came from `Source.lines`."""
    if len(raw) > MAX_BYTES:
        return f"over the limit of {MAX_BYTES:,} characters"
    try:
        raw.isascii() or raw.encode()
    except UnicodeEncodeError:
        return "not UTF-8: save the file as UTF-8"
    return None


def open_gzip(stream: IO[bytes]) -> Any:
    import gzip

    return gzip.open(stream)


def open_bzip2(stream: IO[bytes]) -> Any:
    import bz2

    return bz2.open(stream)


def open_xz(stream: IO[bytes]) -> Any:
    import lzma

    return lzma.open(stream)


def open_zstandard(stream: IO[bytes]) -> Any:
    with needs_extra("tables"):
        import pyarrow
    return pyarrow.input_stream(stream, compression="zstd")


class _Decompressed(io.RawIOBase):
    """A decompressed stream that also closes the compressed one."""

    def __init__(self, source: Source) -> None:
        self._packed = source.open()
        self._stream = source.format.read(self._packed)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        # `read` would lose the last good bytes before a damaged block.
        data = getattr(self._stream, "read1", self._stream.read)(min(len(buffer), 1 << 20))
        buffer[: len(data)] = data
        return len(data)

    def close(self) -> None:
        if hasattr(self, "_packed"):
            self._packed.close()
        super().close()


def _decompressed(source: Source) -> IO[bytes]:
    return io.BufferedReader(_Decompressed(source), 1 << 16)


def unpacked_name(name: str) -> str:
    """A file's name without the suffix of its compression."""
    if formats.format_named(name).kind is Kind.COMPRESSED:
        return name[: -len(formats.suffix_of(name))]
    return name


@contextmanager
def seekable(source: Source) -> Iterator[IO[bytes]]:
    """A file on disk as it is, and any other source in memory."""
    with source.loaded().open() as file:
        yield file


def _package_format(source: Source, package: Format) -> Format | None:
    """The format of a ZIP or OLE file, by the entry that each such format must have."""
    with suppress(Exception), seekable(source) as file:
        if package is formats.ZIP:
            from zipfile import ZipFile

            names = set(ZipFile(file).namelist())
            # Any archive may hold a content.xml.
            names &= names if names & {"mimetype", "[Content_Types].xml"} else set()
        else:
            from olefile import OleFileIO

            names = {path[0] for path in OleFileIO(file).listdir()}
        candidates = [formats.format_named(source.name), *formats.FORMATS]
        return next((it for it in candidates if it.member in names), None)
    return None


def _true_format(source: Source) -> Format:
    """A binary signature overrules the name. A text's signature counts only without a name."""
    declared = formats.declared_format(source.name, source.media_type)
    opening = b""
    # The reader meets the same fault, after whatever can be read.
    with suppress(Exception):
        opening = source.head(_OPENING_BYTES)
    if (encoding := encoding_of(opening)) != "utf-8":
        opening = opening.decode(encoding, "ignore").encode()
    signed = formats.signed_format(opening)
    if signed in (formats.ZIP, formats.OLE):
        assert signed
        is_package = declared and (declared.member or declared.kind is Kind.REFUSED)
        return _package_format(source, signed) or (declared if declared and is_package else signed)
    if signed and signed.binary:
        return signed
    # Mail is often saved as .txt or .msg, and its transfer encoding would hide a mark.
    if signed in (formats.MAIL, formats.MBOX) and declared not in (formats.MARKDOWN, formats.HTML):
        assert signed
        return (
            declared if declared and declared.kind is Kind.TABLE and not declared.member else signed
        )
    return declared or signed or formats.TEXT


def recognised(source: Source, budget: Budget) -> Source:
    """The source with its true format, and with any compression undone."""
    while (format := _true_format(source)).kind is Kind.COMPRESSED:
        source = replace(source, format=format)
        is_nested, opener = source.depth > 0, partial(_decompressed, source)
        source = source.inner(unpacked_name(source.name), opener, source.size)
        # Only a file's own compression is streamed without a limit.
        if is_nested:
            budget.spend(source.name, (source := source.loaded()).size)
    return source if source.format is format else replace(source, format=format)


def opened(path: Path) -> Source:
    """The recognised source of a file."""
    return recognised(source := Source.of_path(path), Budget(source.size))
