"""Mail: MIME messages and MHTML (RFC 2045, 2557), mbox files (RFC 4155) and Outlook's MSG."""

import base64
import email.policy
import io
import re
from codecs import BOM_UTF8
from collections.abc import Iterator
from email.parser import BytesHeaderParser
from typing import Any

from countermark.errors import InputError
from countermark.files.content import Content, Embedded, is_prose, is_shown
from countermark.files.formats import HTML, MAIL, TEXT
from countermark.files.reading import MAX_BYTES, decode_any, encoding_of
from countermark.files.unpacking import MAX_MEMBERS, Budget, Source

# Not every writer escapes a body's lines that start with "From ", so the date is required too.
_SEPARATOR = re.compile(rb"(?:\xef\xbb\xbf)?From (?:-?\s*$|- |\S* .*\d:\d\d)")
_ESCAPED_FROM = re.compile(rb"^>(>*From )", re.MULTILINE)
# Apple Mail's EMLX is the message's length, the message, and a property list.
_EMLX_LENGTH = re.compile(rb"(\d{1,10}) *\n")

# MAPI properties, by the names of their streams in an MSG file ([MS-OXMSG] 2.1.3).
_PROPERTY = re.compile(r"__substg1\.0_([0-9A-F]{4})(001E|001F|0102|000D)")
_SUBJECT, _BODY, _RTF_BODY, _HTML_BODY = "0037", "1000", "1009", "1013"
_ATTACHMENT, _SHORT_NAME, _LONG_NAME = "3701", "3704", "3707"
_UNICODE, _OBJECT = "001F", "000D"


def _text_part(name: str, text: str, media_type: str = "text/plain") -> Embedded:
    return Embedded(name, text.encode(errors="replace"), media_type, "utf-8")


def _unflowed(text: str, delete_space: bool) -> str:
    """Rejoin the lines of format=flowed text (RFC 3676, section 4)."""
    parts, open_depth = [], None
    for line in re.split(r"\r?\n", text):
        depth = len(line) - len(body := line.lstrip(">"))
        body = body.removeprefix(" ")
        if depth != open_depth or body == "-- ":
            parts += ["\n", ">" * depth + " " * bool(depth)]
        flowed = body.endswith(" ") and body != "-- "
        parts.append(body[:-1] if flowed and delete_space else body)
        open_depth = depth if flowed else None
    return "".join(parts[1:])


def _leaf(part: Any, number: int) -> Embedded:
    media_type, charset = part.get_content_type(), part.get_content_charset()
    name, data = part.get_filename() or f"part {number}", part.get_payload(decode=True) or b""
    if str(part.get_param("format", "")).lower() == "flowed":
        delete_space = str(part.get_param("delsp", "")).lower() == "yes"
        return _text_part(name, _unflowed(decode_any(name, data, charset), delete_space))
    # A part that states no type is text/plain only by default.
    stated = media_type if "content-type" in part or not part.get_filename() else None
    return Embedded(name, data, stated, charset)


def _with_style_sheets(parts: list[Embedded], sheets: list[bytes]) -> list[Embedded]:
    """Put an MHTML file's style sheets back into its page, since they say which spaces show."""
    css = b"\n".join(it for it in sheets if b"white-space" in it)
    at = next((at for at, it in enumerate(parts) if it.media_type in HTML.media_types), None)
    # ASCII can be added to a page in any encoding but UTF-16.
    if css and at is not None and b"\0" not in parts[at].data:
        style = b"<style>%b</style>" % re.sub(rb"[^\t-;=-~]", b" ", css)
        parts[at] = parts[at]._replace(data=parts[at].data + style)
    return parts


def read(name: str, data: bytes) -> Content:
    """Every part of a message as an embedded file: alternatives and attached messages too."""
    if data.count(b"\n--") > MAX_MEMBERS:
        raise InputError(f"{name} passes the limit of {MAX_MEMBERS:,} members: split it")
    if (saved_as := encoding_of(data)) != "utf-8":
        data = data.decode(saved_as, "replace").encode()
    data = data.removeprefix(BOM_UTF8).lstrip(b"\r\n")
    if length := _EMLX_LENGTH.match(data):
        # The length is not trusted, since copying may have changed the line ends.
        message, opening, rest = data[length.end() :].rpartition(b"<?xml")
        data = message if b"<plist" in rest[:300] else message + opening + rest
    waiting: list[Any] = [email.message_from_bytes(data, policy=email.policy.default)]
    parts: list[Embedded] = []
    unread: list[str] = []
    sheets: list[bytes] = []
    while waiting:
        part, number = waiting.pop(), len(parts) + len(unread) + 1
        if is_prose(subject := str(part.get("subject", ""))):
            parts.append(_text_part("subject", subject))
        encoding = str(part.get("content-transfer-encoding", "")).strip().lower()
        if part.get_content_type() == "multipart/encrypted":
            unread.append(f"part {number}: it is encrypted")
        elif part.get_content_type() == "message/rfc822" and encoding == "base64":
            # RFC 2046 forbids this, so the parser took the base64 for a message's body.
            attached = base64.b64decode(part.get_payload(0).get_payload() + "==")
            parts.append(Embedded(f"part {number}", attached, MAIL.media_types[0]))
        elif part.is_multipart():
            waiting += reversed(part.get_payload())
        elif "x-apple-content-length" in part and not part.get_payload().strip():
            unread.append(f"part {number}: Apple Mail keeps it in another file")
        elif is_shown(part.get_content_type()) or part.is_attachment():
            if part.get_content_maintype() == "multipart" and part.get_payload():
                unread.append(f"part {number}: its boundary is missing, so it was not decoded")
            try:
                parts.append(_leaf(part, number))
            except InputError as error:
                unread.append(str(error))
        elif part.get_content_type() == "text/css":
            sheets.append(part.get_payload(decode=True))
    return Content("", tuple(_with_style_sheets(parts, sheets)), tuple(unread))


def _split(source: Source) -> Iterator[bytearray]:
    """Each message of an mbox file, cut off just past the limit."""
    message, at_line_start = bytearray(), True
    with source.open() as file:
        while line := file.readline(1 << 20):
            if at_line_start and _SEPARATOR.match(line):
                yield message
                message = bytearray()
            elif len(message) <= MAX_BYTES:
                message += line
            at_line_start = line.endswith(b"\n")
    yield message


def messages(source: Source, budget: Budget) -> Iterator[Source]:
    """The messages of an mbox file, one at a time. The `id` of each is its Message-ID."""
    for position, raw in enumerate((it for it in _split(source) if it.strip()), start=1):
        data = bytes(raw) if len(raw) > MAX_BYTES else _ESCAPED_FROM.sub(rb"\1", raw)
        label = BytesHeaderParser().parsebytes(data[: 1 << 16]).get("message-id")
        yield source.inner(
            f"{source.name}, message {position}",
            data,
            len(data),
            position=position,
            id=str(label).strip() if label else None,
            media_type=MAIL.media_types[0],
        )


def _outlook_parts(found: dict[str, tuple[str, bytes]]) -> Iterator[Embedded]:
    """The parts of one message or attachment, from each property's type and bytes."""
    from compressed_rtf import decompress

    def text(tag: str) -> str:
        kind, data = found.get(tag, (_UNICODE, b""))
        if kind == _UNICODE:
            return data.decode("utf-16-le", "replace").rstrip("\0")
        return decode_any("the message", data.rstrip(b"\0"))

    if is_prose(text(_SUBJECT)):
        yield _text_part("subject", text(_SUBJECT))
    if _BODY in found:
        yield _text_part("body", text(_BODY), TEXT.media_types[0])
    if _HTML_BODY in found:
        kind, data = found[_HTML_BODY]
        page = Embedded("HTML body", data.rstrip(b"\0"), HTML.media_types[0])
        yield (
            _text_part(page.name, text(_HTML_BODY), HTML.media_types[0])
            if kind == _UNICODE
            else page
        )
    elif _RTF_BODY in found:
        yield Embedded("RTF body", decompress(found[_RTF_BODY][1]))
    if _ATTACHMENT in found:
        yield Embedded(text(_LONG_NAME) or text(_SHORT_NAME) or "attachment", found[_ATTACHMENT][1])


def read_outlook(name: str, data: bytes) -> Content:
    """The bodies and attachments of an MSG file, and of the messages attached to it."""
    from olefile import OleFileIO

    storages: dict[tuple[str, ...], dict[str, tuple[str, bytes]]] = {}
    wanted = (_SUBJECT, _BODY, _RTF_BODY, _HTML_BODY, _ATTACHMENT, _SHORT_NAME, _LONG_NAME)
    objects, budget = set(), Budget()
    with OleFileIO(io.BytesIO(data)) as file:
        for *folder, stream in file.listdir():
            if folder[:1] == ["__nameid_version1.0"]:
                continue
            if (found := _PROPERTY.fullmatch(stream)) and found[1] in wanted:
                budget.spend(name, file.get_size([*folder, stream]))
                value = file.openstream([*folder, stream]).read()
                storages.setdefault(tuple(folder), {})[found[1]] = found[2], value
            elif folder and folder[-1].endswith(_ATTACHMENT + _OBJECT):
                objects.add(tuple(folder))
    parts = [part for _, found in sorted(storages.items()) for part in _outlook_parts(found)]
    unread = ["an attachment: it is an OLE object"] * len(objects - storages.keys())
    return Content("", tuple(parts), tuple(unread))
