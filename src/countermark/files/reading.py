"""Files and streams to text, or one line that says why not."""

import re
import sys
from codecs import BOM_UTF16_BE, BOM_UTF16_LE
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from countermark.errors import InputError
from countermark.files.content import Content

MAX_BYTES = 32_000_000
STDIN = Path("-")
NOT_TEXT = "binary or not UTF-8: save it as UTF-8 text"

_LINE_END = re.compile(r"\r\n?")
# Text has no such control characters, but for a stray one. A terminal's escapes are left out.
_CONTROLS = bytes([*range(1, 7), *range(14, 26), *range(28, 32)])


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
    """UTF-8 or UTF-16 text, with no guess, for a file that may be written back.

    Line ends and a byte-order mark are kept, so offsets count the file's own characters.
    """
    problem = f"{name} is {NOT_TEXT}"
    try:
        text = data.decode(encoding_of(data))
    except UnicodeDecodeError:
        raise InputError(problem) from None
    if "\0" in text:
        raise InputError(problem)
    return text


def guessed_encoding(data: bytes) -> str | None:
    """The likeliest encoding of text that is not valid UTF-8, or None if it is no text."""
    import chardetng_py

    if b"\0" in data:
        return None
    lenient = data.decode(errors="replace")
    if len(lenient) - len(lenient.encode("ascii", "ignore")) >= 2 * lenient.count("\ufffd"):
        # Most of it is UTF-8, which was cut or joined carelessly.
        return "utf-8"
    telling = b"\n".join([line for line in data.splitlines() if not line.isascii()][:2000])
    return _labelled(chardetng_py.detect(telling).lower())


def _labelled(charset: str | None) -> str | None:
    """The codec for a label: WHATWG's, or else Python's. A label of ASCII says nothing."""
    if charset in (None, "ascii", "us-ascii"):
        return None
    import webencodings

    # The standard makes "replacement" of the encodings that browsers have dropped.
    if (known := webencodings.lookup(charset)) and known.name != "replacement":
        charset = "gb18030" if known.name == "gbk" else known.codec_info.name
    with suppress(LookupError, ValueError):
        b" ".decode(charset or "", "replace")
        return charset
    return None


def decode_any(name: str, data: bytes, charset: str | None = None) -> str:
    """Text in any encoding: by its byte-order mark, as UTF-8, by its WHATWG label, or by a guess.

    Valid UTF-8 overrules a label, which is often just a program's default.
    """
    text = None
    # ISO-2022-JP and UTF-16 can be valid UTF-8 too.
    if not charset or encoding_of(data) != "utf-8" or not (b"\x1b" in data or b"\0" in data):
        with suppress(UnicodeDecodeError):
            text = data.decode(encoding_of(data))
    if text is None and (encoding := _labelled(charset) or guessed_encoding(data)):
        text = data.decode(encoding, "replace")
    opening = (text or "")[:4096].encode(errors="replace")
    controls = len(opening) - len(opening.translate(None, _CONTROLS))
    if text is None or "\0" in text or controls > 2 + len(opening) // 50:
        raise InputError(f"{name} is binary or not UTF-8, and in no format that can be read")
    return text


def read_plain(name: str, data: bytes, charset: str | None = None) -> Content:
    return Content(decode_any(name, data, charset))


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
