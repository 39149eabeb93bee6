"""countermark mark."""

from pathlib import Path
from typing import Annotated

import typer

from countermark.cli.options import KeyringFolder, Name, PayloadHex
from countermark.cli.terminal import tell, write
from countermark.detection.detector import detect
from countermark.errors import CountermarkError
from countermark.generation import marking
from countermark.keys.keyring import Keyring
from countermark.schemes.base import TextScheme
from countermark.text.reading import STDIN, read_text
from countermark.text.writing import write_atomically


def mark(
    name: Name,
    file: Annotated[Path, typer.Argument(help="UTF-8 text, or - for standard input.")],
    payload: PayloadHex = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="A new file. Else standard output.")
    ] = None,
    capacity: Annotated[
        bool,
        typer.Option(
            "--capacity",
            help="Only print the bits that the text holds. A mark takes 56, plus its payload.",
        ),
    ] = False,
    keyring: KeyringFolder = None,
) -> None:
    """Mark text that already exists.

    A character mark that the text already holds is replaced.
    """
    ring = Keyring(keyring)
    profile, text = ring[name], read_text(file)
    if capacity:
        print(marking.capacity(profile, text))
        return
    marked = marking.mark(profile, text, payload=payload)
    earlier = [key for key in ring if isinstance(key.scheme, TextScheme)]
    if earlier and (found := detect(text, earlier)).marked:
        tell(f"The text was already marked with key {found.key}. The new mark replaces that one.")
    if output is None or output == STDIN:
        write(marked)
        return
    try:
        write_atomically(output, [marked.encode()], private=False)
    except OSError as error:
        raise CountermarkError(f"cannot write {output}: {error.strerror}") from None
