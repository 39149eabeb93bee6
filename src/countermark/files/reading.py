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
# What Windows, Excel and old mail programs write. Of equally likely ones, the first is taken.
_LEGACY = """cp1252 cp1250 cp1251 cp1253 cp1254 cp1255 cp1256 cp1257 cp874 cp932 gb18030 cp950 cp949
euc_jp koi8_r iso8859_2 mac_roman cp850 cp866"""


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
    """The encoding of text that is not valid UTF-8, or None if it is no text."""
    from charset_normalizer import from_bytes

    if b"\0" in data:
        return None
    lenient = data.decode(errors="replace")
    beyond_ascii = len(lenient) - len(lenient.encode("ascii", "ignore"))
    if beyond_ascii > 2 * lenient.count("\ufffd"):
        # UTF-8 that was cut or joined carelessly.
        return "utf-8"
    order = _LEGACY.split()
    telling = b"\n".join([line for line in data.splitlines() if not line.isascii()][:2000])
    matches = from_bytes(telling, cp_isolation=order, preemptive_behaviour=False)
    if (best := matches.best()) is None:
        return order[0] if 10 * beyond_ascii < len(data) else None
    # A few accents or quotes in Latin text fit many code pages about equally.
    close = (it for it in matches if it.chaos <= best.chaos + 0.02)
    tied = [
        it for it in close if it.coherence >= best.coherence - 0.05 or 50 * beyond_ascii < len(data)
    ]
    names = {name for it in tied for name in it.could_be_from_charset}
    return order[0] if order[0] in names and 3 * beyond_ascii < len(telling) else best.encoding


def decode_any(name: str, data: bytes, charset: str | None = None) -> str:
    """Text in any encoding: by its byte-order mark, as UTF-8, by its WHATWG label, or by a guess.

    Valid UTF-8 overrules a label, which is often just a program's default.
    """
    text = None
    # ISO-2022-JP and UTF-16 can be valid UTF-8 too.
    if not charset or (b"\x1b" not in data and b"\0" not in data):
        with suppress(UnicodeDecodeError):
            text = data.decode(encoding_of(data))
    if text is None:
        import webencodings

        if (label := webencodings.lookup(charset or "")) and charset not in ("ascii", "us-ascii"):
            # The standard makes "replacement" of encodings that browsers have dropped.
            known = {"replacement": charset, "gbk": "gb18030"}.get(label.name)
            text = data.decode(known, "replace") if known else webencodings.decode(data, label)[0]
        elif encoding := guessed_encoding(data):
            text = data.decode(encoding, "replace")
    opening = (text or "")[:4096].encode(errors="replace")
    controls = len(opening) - len(opening.translate(None, _CONTROLS))
    if text is None or "\0" in text or controls > 2 + len(opening) // 50:
        raise InputError(f"{name} is {NOT_TEXT}")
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
