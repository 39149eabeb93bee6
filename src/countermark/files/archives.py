"""The members of ZIP and tar archives, and the records of web archives (WARC, ISO 28500)."""

import logging
import tarfile
import zipfile
from collections.abc import Iterator
from email.message import Message
from functools import partial
from typing import IO, Any

from countermark.errors import InputError
from countermark.files.content import is_shown
from countermark.files.reading import MAX_BYTES
from countermark.files.unpacking import Budget, Source, seekable

_ENCRYPTED = 0x1

# With no handler, its remarks on a record's address would go to the terminal as they are.
logging.getLogger("warcio").addHandler(logging.NullHandler())


def _is_litter(name: str) -> bool:
    """Whether it is one of the files in which macOS and Windows keep a folder's looks."""
    base = name.rpartition("/")[2]
    return base in (".DS_Store", "Thumbs.db") or base.startswith(("._", "~$"))


def _member(source: Source, name: str, content: object, size: int) -> Source:
    part = f"{source.part}/{name}" if source.part else name
    return source.inner(f"{source.name}/{name}", content, size, part=part)


def _refuse(reason: str) -> IO[bytes]:
    raise InputError(reason)


def zip_members(source: Source, budget: Budget) -> Iterator[Source]:
    """The sizes are checked before anything is unpacked. `zipfile` reads no more than is stated."""
    with seekable(source) as file, zipfile.ZipFile(file) as archive:
        entries = [it for it in archive.infolist() if not (it.is_dir() or _is_litter(it.filename))]
        budget.spend(source.name, sum(it.file_size for it in entries), len(entries))
        for entry in entries:
            opener = partial(archive.open, entry)
            if entry.flag_bits & _ENCRYPTED:
                opener = partial(_refuse, "it is locked with a password")
            # For these, `zipfile` inflates each block whole, whatever size was stated.
            elif entry.compress_type in (zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA):
                opener = partial(_refuse, "it is packed with bzip2 or LZMA: unpack it first")
            yield _member(source, entry.filename, opener, entry.file_size)


def tar_members(source: Source, budget: Budget) -> Iterator[Source]:
    """In one pass, so that a compressed archive need not fit in memory."""
    with source.open() as file, tarfile.open(fileobj=file, mode="r|") as archive:
        for entry in archive:
            budget.spend(source.name, entry.size)
            if entry.isfile() and not _is_litter(entry.name):
                member = archive.extractfile(entry)
                assert member
                data = member.read(MAX_BYTES + 1)
                cut = partial(_refuse, "it is too large to read within a tar file: unpack it")
                yield _member(source, entry.name, cut if len(data) > MAX_BYTES else data, len(data))


def warc_records(source: Source, budget: Budget) -> Iterator[Source]:
    """Each response, resource and conversion that has a body. Its `id` is its address."""
    from warcio.archiveiterator import ArchiveIterator

    with source.open() as file:
        for position, record in enumerate(ArchiveIterator(file), start=1):
            label = Message()
            label["Content-Type"] = (record.http_headers or record.rec_headers).get_header(
                "Content-Type", "application/octet-stream"
            )
            media_type = label.get_content_type()
            if record.rec_type not in ("response", "resource", "conversion", "continuation"):
                continue
            if is_shown(media_type) and (data := record.content_stream().read(MAX_BYTES + 1)):
                yield source.inner(
                    # The suffix of the archive's name says nothing of a record.
                    f"{source.name}, record {position}",
                    data,
                    len(data),
                    position=position,
                    id=record.rec_headers.get_header("WARC-Target-URI"),
                    media_type=media_type,
                    charset=label.get_content_charset(),
                )
                if len(data) <= MAX_BYTES and _is_cut_short(record.raw_stream):
                    raise InputError(f"it is cut short in record {position}")


def _is_cut_short(stream: Any) -> bool:
    """Whether the file ends before the length that the record states."""
    return not stream.read(1) and getattr(stream, "limit", 0) > 0
