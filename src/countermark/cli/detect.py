"""countermark detect."""

from pathlib import Path
from typing import Annotated

import typer

from countermark.cli.options import Alpha, Field, Json, KeyNames, KeyringFolder, chosen_keys
from countermark.cli.terminal import complain, inert, print_json
from countermark.cli.verdicts import describe, print_shaded
from countermark.detection.detector import Detector
from countermark.errors import CountermarkError
from countermark.generation.models import entropy_weigher
from countermark.schemes.payload import Payload
from countermark.stats.tails import DEFAULT_ALPHA
from countermark.text.reading import STDIN, read_lines, read_records


def _issued(path: Path) -> list[str]:
    if not (lines := read_lines(path)):
        raise CountermarkError(f"{path} lists no payloads")
    for number, line in lines:
        try:
            Payload.parse(line)
        except CountermarkError as error:
            raise CountermarkError(f"{path}, line {number}: {error}") from None
    return [line for _, line in lines]


def detect(
    files: Annotated[
        list[Path] | None,
        typer.Argument(metavar="[FILE]...", help="UTF-8 text or JSONL. Standard input by default."),
    ] = None,
    keys: KeyNames = None,
    alpha: Alpha = DEFAULT_ALPHA,
    field: Field = "text",
    issued: Annotated[
        Path | None, typer.Option(help="The payloads ever issued, in hex, one a line.")
    ] = None,
    entropy_model: Annotated[
        str | None, typer.Option(help="A small model whose entropy weighs the tokens.")
    ] = None,
    colour: Annotated[
        bool, typer.Option("--colour", "--color", help="Show marked text coloured by layer.")
    ] = False,
    as_json: Json = False,
    keyring: KeyringFolder = None,
) -> None:
    """Say which key marked a text, if any."""
    detector = Detector(
        chosen_keys(keyring, keys),
        alpha=alpha,
        issued=_issued(issued) if issued else (),
        weigher=entropy_weigher(entropy_model) if entropy_model else None,
    )
    paths, unread = files or [STDIN], False
    for path in paths:
        try:
            records = read_records(path, field)
        except CountermarkError as error:
            complain(error)
            unread = True
            continue
        for line, text in records:
            found = detector.detect(text, shades=colour)
            if as_json:
                print_json({"file": str(path), "line": line, **found.to_dict()})
                continue
            if colour and found.marked:
                print_shaded(text, found)
            label = f"{path}, line {line}: " if line else f"{path}: " if len(paths) > 1 else ""
            print(inert(label) + describe(found, len(text)))
    if unread:
        raise typer.Exit(2)
