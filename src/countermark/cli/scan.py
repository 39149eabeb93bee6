"""countermark scan."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from countermark.cli.options import (
    Alpha,
    AnyField,
    Issued,
    Json,
    KeyNames,
    KeyringFolder,
    chosen_keys,
    issued_payloads,
)
from countermark.cli.terminal import print_json, progress_bar, say
from countermark.detection.detector import Detector
from countermark.scanning import scan as scanning
from countermark.stats.corrections import DEFAULT_ALPHA


def scan(
    paths: Annotated[
        list[Path],
        typer.Argument(metavar="PATH...", help="Folders, documents, mail, tables or archives."),
    ],
    output: Annotated[
        Path, typer.Option("--output", "-o", help="A new JSONL file. Run again to resume.")
    ],
    field: AnyField = None,
    keys: KeyNames = None,
    alpha: Alpha = DEFAULT_ALPHA,
    discovery_rate: Annotated[
        float, typer.Option(help="The share of discoveries that may be false.")
    ] = scanning.DEFAULT_DISCOVERY_RATE,
    issued: Issued = None,
    workers: Annotated[int | None, typer.Option(min=1, help="One a core by default.")] = None,
    ray: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help='Work on this Ray cluster, or on "auto".')
    ] = None,
    as_json: Json = False,
    keyring: KeyringFolder = None,
) -> None:
    """Detect over a whole corpus."""
    detector = Detector(chosen_keys(keyring, keys), alpha=alpha, issued=issued_payloads(issued))
    with progress_bar() as bar:
        task = bar.add_task("Scanning", total=None)
        summary = scanning.scan(
            paths,
            output,
            detector,
            field=field,
            discovery_rate=discovery_rate,
            workers=workers,
            ray=ray,
            on_progress=lambda done: bar.update(task, description=f"Scanned {done:,} documents"),
        )
    if as_json:
        print_json(asdict(summary))
        return
    say(f"Wrote {output}. Documents: {summary.documents:,}. Marked: {summary.marked:,}.")
    for it in summary.by_length if summary.marked else ():
        share = f"{it.marked:,} of {it.documents:,} ({it.marked / it.documents:.0%})"
        say(f"  Of {it.characters} characters: {share}")
    say(f"Still marked after allowing for the size of the corpus: {summary.discoveries:,}.")
    if summary.discoveries:
        say('Their rows have "discovery": true.')
    if summary.partly_read:
        say(f'Read only in part: {summary.partly_read:,}. Their rows say what was "unread".')
    if summary.errors:
        say(f'Could not be read: {summary.errors:,}. Their rows say why, under "error".')
