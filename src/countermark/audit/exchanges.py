"""Read a file of a suspect's outputs, each with the prompt that led to it."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import repeat
from pathlib import Path
from typing import Any, NamedTuple

from countermark.audit.prompt_text import (
    CHAT_FIELDS,
    SUSPECT_ROLES,
    USER_ROLES,
    has_attachment,
    is_redacted,
    is_visible,
    parsed,
    role_of,
    strings,
    words_of,
)
from countermark.errors import InputError
from countermark.files import formats
from countermark.files.reading import matching
from countermark.files.records import files, items, read
from countermark.files.structured import JsonLine, json_records
from countermark.files.unpacking import opened

PROMPT_FIELDS = ("prompt", "input", "instruction", "question", "query", *CHAT_FIELDS)

# A record may keep the server's whole reply in one of these fields.
_REPLY_FIELDS = (
    *("response", "raw_response", "api_response", "response_body", "completion", "choices"),
    *("output", "raw_output", "outputs", "generation", "generated_text", "reply"),
)
# The way from there to the reply's text, in the layouts of OpenAI, Anthropic, Gemini and Ollama.
_REPLY_PATH = (
    *_REPLY_FIELDS,
    *("body", "candidates", "message", "content", "parts", "text", "output_text"),
)
_REPLY_TYPES = (None, "message", "text", "output_text")
_AROUND = "around_the_records"


class Exchange(NamedTuple):
    """One output of a suspect, with what it was given. `place` names its file and record.

    `prompt` holds all the other text of the record, whatever the field. `seen` is true if the
    record has a prompt field that shows what the suspect was asked, with nothing taken out.
    """

    place: str
    output: str
    prompt: str
    seen: bool


def _is_output(value: Any, output: str) -> bool:
    """Whether a logged text is the output, but for white space."""
    return (words_of(value) or "").split() == (words_of(output) or "").split()


def _last_reply(messages: Any) -> str | None:
    """The suspect's turn, if a chat ends with one."""
    ends_so = isinstance(messages, list) and messages and role_of(messages[-1]) in SUSPECT_ROLES
    return words_of(messages[-1]) if ends_so else None


def _without_output(reply: Any, output: str) -> Any:
    """A server's reply, less the output. An echoed prompt and tools' results stay in it."""
    if isinstance(reply, str):
        return "" if _is_output(reply, output) else reply.rstrip().removesuffix(output.strip())
    if isinstance(reply, list):
        return [_without_output(it, output) for it in reply]
    if not isinstance(reply, Mapping):
        return reply
    if role_of(reply) not in (None, *SUSPECT_ROLES) or reply.get("type") not in _REPLY_TYPES:
        return reply
    return {
        name: _without_output(item, output) if name in _REPLY_PATH else item
        for name, item in reply.items()
        # These spell the output again, token by token.
        if name != "logprobs"
    }


def _table(path: Path, field: str) -> Iterator[Any]:
    """All the fields of each record of a JSON, Parquet, CSV or Excel file, then {} for ever."""
    source = opened(path)
    if source.format is formats.JSON:
        records = json_records(whole := json.loads(source.head()), field)
        # An export may state its system prompt once, outside the records.
        around = list(strings(whole, set(map(id, records))))
        yield from ({**it, _AROUND: around} for it in records if isinstance(it, dict))
    elif source.format is formats.PARQUET:
        from pyarrow import parquet

        with parquet.ParquetFile(path) as table:
            for batch in table.iter_batches(256):
                yield from batch.to_pylist()
    elif source.format in formats.COLUMNAR:
        yield from (row.fields for row in source.format.read(source, field))
    yield from repeat({})


def _records(
    path: Path, field: str, prompt_fields: Sequence[str]
) -> Iterator[tuple[str, str, dict[str, Any]]]:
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
        others = {name: parsed(value) for name, value in fields.items() if name not in own}
        output = None if record.error else record.text
        if output and own and not isinstance(fields[own[0]], str | bytes):
            # Its strings were joined, and some of them may be prompts.
            raise InputError(f"{record.place}: no text in the field {field!r}")
        for name in (name for it in CHAT_FIELDS for name in matching(others, it)):
            # A chat log ends with the output, which is no part of its own prompt.
            reply = _last_reply(others[name])
            if reply is not None and (not own if output is None else _is_output(reply, output)):
                output, others[name] = output or reply, others[name][:-1]
        if output is None:
            raise InputError(record.error)
        for name in {name for it in _REPLY_FIELDS for name in matching(others, it)}:
            if not any(matching([name], it) for it in prompt_fields):
                others[name] = _without_output(others[name], output)
        yield record.place, output, others


def _exchange(place: str, output: str, others: dict[str, Any], prompts: list[Any]) -> Exchange:
    # A field's name is text only if it is more than a word.
    given = [
        [value] if str(name).isidentifier() else [name, value] for name, value in others.items()
    ]
    shown = "\n".join(strings(given))
    if role_of(others) in (*USER_ROLES, "system", "developer", "tool"):
        # A chat that is logged a turn to a row has prompts in the outputs' field.
        return Exchange(place, "", f"{shown}\n{''.join(strings(output))}", True)
    return Exchange(place, output, shown, any(map(is_visible, prompts)) and not is_redacted(shown))


def _check_is_text(place: str, others: dict[str, Any], prompts: list[Any]) -> None:
    attached = [name for name, value in others.items() if has_attachment({name: value})]
    if words_of(prompts) is None:
        problem = "the prompt is neither text nor a list of text messages: give it as one"
    elif attached:
        problem = (
            f"{attached[0]!r} points to a picture, file or stored text that the audit cannot "
            "read: put its text in its place, remove the field if the suspect never saw it"
        )
    else:
        return
    raise InputError(
        f"{place}: {problem}, or declare with --clean-prompts that none drew on the copy"
    )


def read_exchanges(
    path: Path, field: str, prompt_field: str | None, clean: bool
) -> Iterator[Exchange]:
    """The outputs in a file or folder. Unless `clean`, a prompt that is not text is an error."""
    wanted = (prompt_field,) if prompt_field else PROMPT_FIELDS
    try:
        for file in files([path]):
            for place, output, others in _records(file, field, wanted):
                prompts = [others[name] for it in wanted for name in matching(others, it)]
                if not clean:
                    _check_is_text(place, others, prompts)
                yield _exchange(place, output, others, prompts)
    except RecursionError:
        raise InputError(f"a record in {path} is nested too deeply") from None
