"""`countermark audit`: test a suspect against protected folders."""

import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from countermark.cli.options import Json, KeyringFolder
from countermark.cli.terminal import print_json, progress_bar, say, tell
from countermark.cli.verdicts import counted, p_value
from countermark.errors import CountermarkError
from countermark.keys.keyring import Keyring
from countermark.stats.corrections import DEFAULT_ALPHA
from countermark.stats.martingales import STOP_AT

if TYPE_CHECKING:
    from countermark.audit import Audit

HEADLINES = {"marked": "Found", "not_found": "Not found", "too_short": "Too little to tell"}

Extra = Annotated[
    str | None,
    typer.Option(metavar="JSON", help="More fields for each request, such as reasoning_effort."),
]


def extra_fields(extra: str | None) -> dict[str, object]:
    with suppress(ValueError, TypeError, RecursionError):
        return {**json.loads("{}" if extra is None else extra)}
    raise CountermarkError('--extra takes a JSON object, such as {"reasoning_effort": "low"}')


def unanswered_lines(unanswered: Mapping[str, int]) -> Iterator[str]:
    for cause, count in unanswered.items():
        yield f"Replies with no text, not counted: {count:,}. Each {cause}."


def _lines(report: "Audit") -> Iterator[str]:
    key = f" key {report.key}," if report.key else ""
    yield f"{HEADLINES[report.verdict]}:{key} {p_value(report.log10_p)}."
    queries = f" Queries: {report.queries:,}." if report.queries else ""
    yield f"Tested ({report.mode}): {report.tested}.{queries}"
    for it in report.collections:
        yield f"{it.folder}, key {it.key}: {HEADLINES[it.verdict].lower()}."
        for test in it.tests:
            scored = counted(test.tokens_scored, test.unit)
            yield f"  The {test.name} test: {p_value(test.log10_p)} on {scored}."
    yield from unanswered_lines(report.unanswered)
    yield report.does_not_prove


def audit(
    folders: Annotated[list[Path], typer.Argument(help="Folders that protect wrote.")],
    model: Annotated[
        str | None, typer.Option(help="A model to load, or with --endpoint the one to ask for.")
    ] = None,
    endpoint: Annotated[
        str | None, typer.Option(metavar="URL", help="An OpenAI-compatible base URL.")
    ] = None,
    outputs: Annotated[Path | None, typer.Option(help="Text that the suspect wrote.")] = None,
    reference: Annotated[
        str | None,
        typer.Option(help="A model that never saw the copy: best, the suspect's base model."),
    ] = None,
    text_only: Annotated[
        bool, typer.Option("--text-only", help="Sample the model, and do not read its logits.")
    ] = False,
    rag: Annotated[
        bool, typer.Option("--rag", help="The suspect may retrieve the documents: ask about them.")
    ] = False,
    completions: Annotated[
        bool, typer.Option("--completions", help="The endpoint continues text, and does not chat.")
    ] = False,
    max_tokens: Annotated[
        int | None, typer.Option(help="The limit on each of an endpoint's replies, with reasoning.")
    ] = None,
    extra: Extra = None,
    field: Annotated[str, typer.Option(help="The field that holds an output.")] = "text",
    prompt_field: Annotated[
        str | None, typer.Option(help="The field that holds its prompt, if not a usual one.")
    ] = None,
    clean_prompts: Annotated[
        bool,
        typer.Option(
            "--clean-prompts", help="Declare that no prompt behind --outputs drew on the copy."
        ),
    ] = False,
    budget: Annotated[
        int | None, typer.Option(help="The most replies, or with open weights, tokens to read.")
    ] = None,
    alpha: Annotated[
        float, typer.Option(help="The false-positive rate, over all folders together.")
    ] = DEFAULT_ALPHA,
    stop_at: Annotated[float, typer.Option(help="Stop below this p. 0 never stops.")] = STOP_AT,
    seed: Annotated[int | None, typer.Option(help="Makes a local model's text repeatable.")] = None,
    as_json: Json = False,
    keyring: KeyringFolder = None,
) -> None:
    """Test whether a model was trained on protected documents, or retrieves them."""
    from countermark.audit import auditing

    with progress_bar() as bar:
        task = bar.add_task("Auditing", total=None)
        report = auditing.audit(
            folders,
            model=model,
            endpoint=endpoint,
            outputs=outputs,
            reference=reference,
            text_only=text_only,
            rag=rag,
            chat=not completions,
            max_tokens=max_tokens,
            extra=extra_fields(extra),
            field=field,
            prompt_field=prompt_field,
            clean_prompts=clean_prompts,
            budget=budget,
            alpha=alpha,
            stop_at=stop_at,
            seed=seed,
            keys=Keyring(keyring),
            on_progress=lambda count, total: bar.update(task, completed=count, total=total),
        )
    if as_json:
        print_json(report.to_dict())
    else:
        for line in _lines(report):
            say(line)
        if not (report.marked or reference or rag or outputs):
            tell("The suspect's base model as --reference would make the audit much keener.")
