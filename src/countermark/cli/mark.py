"""countermark mark."""

from pathlib import Path
from typing import Annotated

import typer

from countermark.cli.options import KeyringFolder, Name, PayloadHex
from countermark.cli.terminal import write
from countermark.errors import CountermarkError
from countermark.generation import marking
from countermark.keys.keyring import Keyring
from countermark.text.reading import read_text
from countermark.text.writing import write_atomically


def mark(
    name: Name,
    file: Annotated[Path, typer.Argument(help="UTF-8 text, or - for standard input.")],
    payload: PayloadHex = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="A new file. Else standard output.")
    ] = None,
    capacity: Annotated[
        bool, typer.Option("--capacity", help="Only print how many bits the text can hold.")
    ] = False,
    keyring: KeyringFolder = None,
) -> None:
    """Mark text that already exists."""
    profile, text = Keyring(keyring)[name], read_text(file)
    if capacity:
        print(marking.capacity(profile, text))
        return
    marked = marking.mark(profile, text, payload=payload)
    if output is None:
        write(marked)
        return
    try:
        write_atomically(output, [marked.encode()], private=False)
    except OSError as error:
        raise CountermarkError(f"cannot write {output}: {error.strerror}") from None
