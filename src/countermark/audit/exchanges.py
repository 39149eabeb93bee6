"""Read a file of a suspect's outputs, each with the prompt that led to it."""

import json
import re
from collections.abc import Container, Iterator, Mapping
from contextlib import suppress
from itertools import repeat
from pathlib import Path
from typing import Any, NamedTuple

from countermark.errors import InputError
from countermark.files import formats
from countermark.files.reading import matching
from countermark.files.records import files, items, read
from countermark.files.structured import JsonLine, json_records
from countermark.files.unpacking import opened

CHAT_FIELDS = ("messages", "conversation", "conversations")
PROMPT_FIELDS = ("prompt", "input", "instruction", "question", "query", *CHAT_FIELDS)

# Where a message, or a part of one, has its words: in OpenAI's, ShareGPT's and Gemini's layouts.
_CONTENT_FIELDS = ("content", "text", "value", "parts")
_TOOL_CALLS = ("tool_calls", "function_call", "arguments", "input")
_SUSPECT_ROLES = ("assistant", "gpt", "model")
# An escape that is left in a string would be glued to the word after it.
_ESCAPE = re.compile(r"\\+(?:u([0-9a-fA-F]{4})|[nrt])")


class Exchange(NamedTuple):
    """One output of a suspect, with what it was given. `place` names its file and record.

    `prompt` holds all the other text of the record, whatever the field. `seen` is true if the
    record has a prompt field, and every part of that is text.
    """

    place: str
    output: str
    prompt: str
    seen: bool


def _parsed(value: Any) -> Any:
    """A table's cell, parsed if it holds a list of messages as JSON."""
    if isinstance(value, str) and re.match(r'\s*\[\s*\{\s*"(role|from|type|content)"', value):
        with suppress(ValueError):
            return json.loads(value)
    return value


def _strings(value: Any, skipped: Container[int] = ()) -> Iterator[str]:
    """All the text in a value, but for the objects whose ids are `skipped`."""
    if id(value) in skipped:
        return
    if isinstance(value, bytes):
        value = value.decode(errors="replace")
    if isinstance(value, str):
        yield _ESCAPE.sub(lambda it: chr(int(it[1], 16)) if it[1] else " ", value)
    elif isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _strings(item, skipped)


def _words_of(value: Any) -> str | None:
    """The text of a prompt, a message or a part. None if any of it is not text, as an image is."""
    if value is None or isinstance(value, str | bytes):
        return "".join(_strings(value))
    if isinstance(value, Mapping):
        if any(map(value.get, ("images", "attachments", "files"))):
            return None
        names = [it for it in (*_CONTENT_FIELDS, *CHAT_FIELDS) if value.get(it) is not None]
        if not names:
            return "" if any(value.get(it) is not None for it in _TOOL_CALLS) else None
        value = [value[name] for name in names]
    if not isinstance(value, list):
        return None
    parts = list(map(_words_of, value))
    return None if None in parts else "\n".join(filter(None, parts))


def _last_reply(messages: Any) -> str | None:
    """The suspect's turn, if a chat ends with one."""
    if isinstance(messages, list) and messages and isinstance(last := messages[-1], Mapping):
        return _words_of(last) if last.get("role", last.get("from")) in _SUSPECT_ROLES else None
    return None


def _table(path: Path, field: str) -> Iterator[Any]:
    """All the fields of each record of a JSON, Parquet, CSV or Excel file, then {} for ever."""
    source = opened(path)
    if source.format is formats.JSON:
        records = json_records(whole := json.loads(source.head()), field)
        # An export may state its system prompt once, outside the records.
        around = list(_strings(whole, set(map(id, records))))
        yield from (
            {**it, "(around the records)": around} for it in records if isinstance(it, dict)
        )
    elif source.format is formats.PARQUET:
        from pyarrow import parquet

        with parquet.ParquetFile(path) as table:
            for batch in table.iter_batches(256):
                yield from batch.to_pylist()
    elif source.format in formats.COLUMNAR:
        yield from (row.fields for row in source.format.read(source, field))
    yield from repeat({})


def _records(path: Path, field: str) -> Iterator[tuple[str, str, dict[str, Any]]]:
    """Each record's place, its output and its other fields."""
    table = _table(path, field)
    for item in items(path, field):
        record, fields = read(item, field), {}
        if isinstance(item, JsonLine):
            with suppress(ValueError, TypeError, RecursionError):
                fields = {**json.loads(item.text.removeprefix("\ufeff"))}
        elif record.position is not None and not record.error:
            fields = dict(next(table))
        own = matching(fields, field)[:1]
        others = {name: _parsed(value) for name, value in fields.items() if name not in own}
        output = None if record.error else record.text
        if output and own and not isinstance(fields[own[0]], str | bytes):
            # Its strings were joined, and some of them may be prompts.
            raise InputError(f"{record.place}: no text in the field {field!r}")
        for name in (name for it in CHAT_FIELDS for name in matching(others, it)):
            # A chat log ends with the output, which is no part of its own prompt.
            reply = _last_reply(others[name])
            if reply is not None and (reply == _words_of(output) or (not own and output is None)):
                output, others[name] = output or reply, others[name][:-1]
        if output is None:
            raise InputError(record.error)
        yield record.place, output, others


def read_exchanges(
    path: Path, field: str, prompt_field: str | None, clean: bool
) -> Iterator[Exchange]:
    """The outputs in a file or folder. Unless `clean`, a prompt that is not text is an error."""
    wanted = (prompt_field,) if prompt_field else PROMPT_FIELDS
    try:
        for file in files([path]):
            for place, output, others in _records(file, field):
                names = [name for it in wanted for name in matching(others, it)]
                prompt = _words_of([others[name] for name in names])
                if prompt is None and not clean:
                    raise InputError(
                        f"{place}: the prompt is neither text nor a list of text messages: give "
                        "it as one, or declare with --clean-prompts that none drew on the copy"
                    )
                seen = bool(prompt and prompt.strip())
                yield Exchange(place, output, "\n".join(_strings(others)), seen)
    except RecursionError:
        raise InputError(f"a record in {path} is nested too deeply") from None
