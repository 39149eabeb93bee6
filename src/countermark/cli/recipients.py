"""`countermark recipients`: list a key's recipients and what they got, or add some."""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

import typer

from countermark.cli.options import Json, KeyringFolder, Name, names_in
from countermark.cli.terminal import print_json, say, tell
from countermark.cli.verdicts import counted
from countermark.errors import CountermarkError
from countermark.keys.keyring import Keyring
from countermark.keys.recipients import Recipient, Recipients

LATEST_COPIES_SHOWN = 5


def _show(record: Recipients, shown: Iterable[Recipient], as_json: bool) -> None:
    copies = defaultdict(list)
    for copy in record.copies():
        copies[copy.recipient].append({"what": copy.what, "sha256": copy.sha256, "time": copy.time})
    for it in shown:
        got = copies[it.name]
        if as_json:
            print_json(vars(it) | {"copies": got})
            continue
        lines = [f"{copy['time']}  {copy['what']}" for copy in got[-LATEST_COPIES_SHOWN:]]
        if len(got) > len(lines):
            lines.append(f"And {counted(len(got) - len(lines), 'earlier one')}: see --json.")
        if record.name_of(it.number) is None:
            lines.append("Another copy of the key gave this number too, so it names nobody.")
        say(f"{it.number}  {it.added}  {it.name}", *lines)


def recipients(
    name: Name,
    words: Annotated[
        list[str] | None, typer.Argument(metavar="[add WHO...]", help="Add these recipients.")
    ] = None,
    names_file: Annotated[
        Path | None, typer.Option("--from", metavar="NAMES.txt", help="With add: one name a line.")
    ] = None,
    as_json: Json = False,
    keyring_folder: KeyringFolder = None,
) -> None:
    """List who got a key's marked text, or add recipients."""
    profile = Keyring(keyring_folder)[name]
    record = profile.recipients
    match words or []:
        case [] if not names_file:
            _show(record, record, as_json)
            if not as_json and not len(record):
                say(f"Key {name} has no recipients. generate and mark add one with --for WHO.")
        case ["add", *names] if names or names_file:
            known = set(record)
            listed = profile.add_recipients([*names, *(names_in(names_file) if names_file else ())])
            if as_json:
                _show(record, dict.fromkeys(listed), as_json)
            else:
                new = counted(len(set(listed) - known), "recipient")
                say(f"Added {new} to key {name}, which now has {len(record):,}.")
        case _:
            raise CountermarkError(
                f"to add recipients, run countermark recipients {name} add WHO..., or add --from "
                "NAMES.txt"
            )
    if record.damaged_lines:
        lines = counted(record.damaged_lines, "damaged line")
        tell(f"Skipped {lines} of {name}.recipients. A name that is added again keeps its number.")
