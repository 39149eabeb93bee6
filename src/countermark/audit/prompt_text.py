"""Reads what a suspect was given from a logged record, and tells when the log does not show it.

A suspect may echo a copy that reached it in a picture, a file or a prompt that was not logged. So
every test here leans towards saying that something is hidden.
"""

import ast
import json
import re
import warnings
from collections.abc import Container, Iterator, Mapping
from contextlib import suppress
from typing import Any

CHAT_FIELDS = ("messages", "conversation", "conversations")
SUSPECT_ROLES = ("assistant", "gpt", "model")
USER_ROLES = ("user", "human", "prompter")

# Where a message, or a part of one, has its words: in OpenAI's, ShareGPT's and Gemini's layouts.
_CONTENT_FIELDS = ("content", "text", "value", "parts")
_TOOL_CALLS = ("tool_calls", "function_call", "arguments", "input")
# These keys are the layout of a message. Any other key may be text that the suspect saw.
_LAYOUT = {"role", "from", "type", *_CONTENT_FIELDS, *CHAT_FIELDS}
# An escape that is left in a string would be glued to the word after it.
_ESCAPE = re.compile(r"\\+(?:u([0-9a-fA-F]{4})|[nrt])")

# It is matched against a field's name in snake case.
_ATTACHMENT_NAME = re.compile(
    r"""(?:^|_)(?:(?:image|img|picture|photo|screenshot|attachment|file|filename|pdf|upload|audio
    |video|embed)s?|media|inline_data|multi_?modal|pixel_values|document_(?:id|url)s?
    |vector_store_ids|previous_response_id|cached_content)(?:$|_|\d)""",
    re.VERBOSE,
)
_ATTACHMENT_VALUE = re.compile(
    r"""\A(?:data:\w+/|\S+\.(?:png|jpe?g|gif|webp|tiff?|bmp|heic|pdf|docx?|wav|mp[34])(?:\?\S*)?\Z)
    | <\|?(?:image|img|video|audio)[\w|]*>""",
    re.VERBOSE | re.IGNORECASE,
)
# What a table or a logger writes for a value that it does not have.
_ABSENT = re.compile(
    r"(?i)nan|null|none|nil|undefined|<?n/?a>?|#n/a|\\n|false|0(\.0)?|[-.*\u2026]*"
)
_REMOVED = r"redacted|removed|omitted|hidden|masked|filtered|scrubbed|truncated|withheld|deleted"
_STAND_IN = re.compile(
    rf"""{_REMOVED} | unknown | missing | empty | not[ ](?:logged|available|recorded|stored)
    | [\[<({{]+[\w .|-]*[\]>)}}]+                       # a label in brackets
    | (?:\w+\()?[\[(]*\d[\d\s,;.\[\]()]*                # token ids
    | (?:\w+[:_-])?[0-9a-f-]{{16,}}                     # a hash or an id
    | (?:\[\s*(?:\{{|\w+\()|\{{\s*["']).*               # a structure that could not be parsed""",
    re.VERBOSE | re.IGNORECASE | re.DOTALL,
)
_REDACTION = re.compile(rf"(?i)[\[<*(][\w .]{{0,30}}(?:{_REMOVED})[\w .]{{0,30}}[\]>*)]")


def parsed(value: Any) -> Any:
    """A field's value. A list or mapping that was stored as JSON or as a Python repr is parsed."""
    if isinstance(value, str) and value.lstrip().startswith(("[", "{")):
        for parse in (json.loads, ast.literal_eval):
            with (
                suppress(ValueError, SyntaxError, TypeError, MemoryError),
                warnings.catch_warnings(action="ignore"),
            ):
                if isinstance(structure := parse(value.strip()), list | dict):
                    return structure
    return value


def strings(value: Any, skipped: Container[int] = ()) -> Iterator[str]:
    """All the text in a value and in its keys, but for the objects whose ids are `skipped`."""
    if id(value) in skipped:
        return
    if isinstance(value, bytes):
        value = value.decode(errors="replace")
    if isinstance(value, str):
        yield _ESCAPE.sub(lambda it: chr(int(it[1], 16)) if it[1] else " ", value)
    elif isinstance(value, Mapping):
        yield from strings([*(it for it in value if it not in _LAYOUT), *value.values()], skipped)
    elif isinstance(value, list | tuple | set):
        for item in value:
            yield from strings(item, skipped)


def words_of(value: Any) -> str | None:
    """The text of a prompt, a message or a part. None if any of it is not text, as an image is."""
    if value is None or isinstance(value, str | bytes):
        return "".join(strings(value))
    if isinstance(value, Mapping):
        names = [it for it in (*_CONTENT_FIELDS, *CHAT_FIELDS) if value.get(it) is not None]
        if not names:
            return "" if any(value.get(it) is not None for it in _TOOL_CALLS) else None
        value = [value[name] for name in names]
    if not isinstance(value, list):
        return None
    parts = list(map(words_of, value))
    return None if None in parts else "\n".join(filter(None, parts))


def role_of(message: Any) -> str | None:
    """Who wrote a message, in lower case. None for anything else."""
    role = message.get("role", message.get("from")) if isinstance(message, Mapping) else None
    return role.casefold() if isinstance(role, str) else None


def _is_present(value: Any) -> bool:
    if isinstance(value, Mapping | list | tuple):
        return any(map(_is_present, value.values() if isinstance(value, Mapping) else value))
    return bool(value) and not _ABSENT.fullmatch(str(value).strip())


def _names_attachment(name: Any) -> bool:
    if not isinstance(name, str) or len(name.split()) > 3:
        return False
    snake = re.sub(r"(?<=[a-z])(?=[A-Z])|\W", "_", name).lower()
    return bool(_ATTACHMENT_NAME.search(snake))


def has_attachment(value: Any) -> bool:
    """Whether a value holds or refers to a picture, a file or stored context, at any depth."""
    if isinstance(value, Mapping):
        return _names_attachment(value.get("type")) or any(
            (_names_attachment(name) and _is_present(item)) or has_attachment(item)
            for name, item in value.items()
        )
    if isinstance(value, bytes):
        return "\ufffd" in value.decode(errors="replace")
    if isinstance(value, str):
        return bool(_ATTACHMENT_VALUE.search(value))
    return isinstance(value, list | tuple) and any(map(has_attachment, value))


def _messages(value: Any) -> Iterator[Any]:
    if role_of(value):
        yield value
    elif isinstance(value, Mapping | list):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _messages(item)


def is_visible(prompt: Any) -> bool:
    """Whether a prompt is real text. A chat needs a user's turn, and real text in each of those."""
    messages = list(_messages(prompt))
    asked = [it for it in messages if role_of(it) in USER_ROLES] if messages else [prompt]
    texts = [(words_of(it) or "").strip() for it in asked]
    return bool(texts) and not any(_ABSENT.fullmatch(it) or _STAND_IN.fullmatch(it) for it in texts)


def is_redacted(text: str) -> bool:
    """Whether a text says that a part of it was taken out, as `[REDACTED]` does."""
    return bool(_REDACTION.search(text))
