"""`countermark mark`, and `countermark resources`, which installs the models that it may need."""

import sys
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Annotated

import typer

from countermark.cli.options import For, KeyringFolder, Name, PayloadHex, names_in
from countermark.cli.terminal import progress_bar, say, tell, write
from countermark.detection.detector import detect
from countermark.editing.copies import copy_names, mark_copies
from countermark.editing.documents import PDF_NAME, document_capacity, mark_document
from countermark.errors import CountermarkError
from countermark.files.atomic import new_folder, write_atomically
from countermark.files.documents import text_in
from countermark.files.formats import DOCX, PDF, suffix_of
from countermark.files.reading import STDIN, decode, display_name, read_bytes
from countermark.files.spacing.office_printer import libreoffice
from countermark.keys.keyring import Keyring
from countermark.keys.profile import Profile
from countermark.nlp.resources import install
from countermark.schemes.interfaces import Stage

_BINARY = (DOCX.suffixes[0], PDF.suffixes[0])


def _check_output(output: Path | None, suffix: str) -> None:
    """Refuse a bad --output before the work, which may take minutes. `suffix` is the result's."""
    if output is None:
        if suffix in _BINARY and sys.stdout.isatty():
            raise CountermarkError(f"the result is a {suffix} file: name it with -o")
    elif output.exists():
        raise CountermarkError(f"cannot write {output}: File exists")
    elif not output.parent.is_dir():
        raise CountermarkError(f"cannot write {output}: No such folder")
    elif (given := suffix_of(output.name)) != suffix and {given, suffix} & set(_BINARY):
        kind = f"a {suffix} file" if suffix in _BINARY else "text"
        raise CountermarkError(f"the result is {kind}, so it cannot be called {output.name}")


def _tell_of_earlier_marks(
    keyring: Keyring, used: Sequence[Profile], before: tuple[str, bytes], after: tuple[str, bytes]
) -> None:
    """Say which keys had marked the file already, and whether their marks remain.

    `before` and `after` are each a file's name and its bytes.
    """
    if all(key.scheme.stage == Stage.LAYOUT for key in used):
        # No character has changed.
        return
    # Wording keys load models, so only those of the schemes at hand are tried.
    schemes = {key.scheme.name for key in used}
    keys = [
        key
        for key in keyring
        if not key.scheme.needs_model
        and not key.scheme.stage.shows_in_pictures
        and (key.scheme.stage > Stage.WORDING or key.scheme.name in schemes)
    ]
    spans = detect(text_in(*before), keys).spans if keys else ()
    for name in dict.fromkeys(span.key for span in spans):
        stays = (
            name not in (it.name for it in used) and detect(text_in(*after), keyring[name]).marked
        )
        fate = "That mark stays, beside the new one" if stays else "The new mark replaces that one"
        tell(f"The text was already marked with key {name}. {fate}.")


def _tell_of_missing_printer(name: str) -> None:
    if suffix_of(name) in DOCX.suffixes and not libreoffice():
        tell(
            "LibreOffice is not installed, so photographs of this document cannot be traced. Its "
            "files, their PDFs and some screenshots can."
        )


def _write(copies: Iterable[tuple[str, bytes]], names: Mapping[str, str], folder: Path) -> bytes:
    """Write every recipient's copy into a new folder, or none. Returns the last."""
    with new_folder(folder) as unfinished, progress_bar() as bar:
        for who, marked in bar.track(copies, len(names), description="Marking"):
            with (unfinished / names[who]).open("xb") as file:
                file.write(marked)
    return marked


def mark(
    name: Name,
    file: Annotated[
        Path, typer.Argument(help="Text, Markdown, HTML, DOCX or PDF, or - for standard input.")
    ],
    payload: PayloadHex = None,
    recipient: For = None,
    for_each: Annotated[
        Path | None,
        typer.Option(metavar="NAMES.txt", help="Write a copy for each line into the folder -o."),
    ] = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="A new file. Else standard output.")
    ] = None,
    also: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Stack this key's mark too. May be repeated."),
    ] = None,
    model: Annotated[
        str | None, typer.Option(help="To reword with: a model with the key's tokenizer.")
    ] = None,
    rewrite: Annotated[
        bool, typer.Option("--rewrite", help="With an hllmw key, reword the text before sealing.")
    ] = False,
    capacity: Annotated[
        bool, typer.Option("--capacity", help="Only print the bits that the text holds, by key.")
    ] = False,
    keyring_folder: KeyringFolder = None,
) -> None:
    """Mark text that already exists.

    The result has the file's own format, or is a PDF if the key marks pages.
    """
    keyring = Keyring(keyring_folder)
    profiles = [keyring[it] for it in dict.fromkeys([name, *(also or ())])]
    source = display_name(file), read_bytes(file)
    if capacity:
        print(*(document_capacity(profile, *source) for profile in profiles), sep="\n")
        return
    result = PDF_NAME if any(it.scheme.stage == Stage.PAGES for it in profiles) else source[0]
    output = None if output == STDIN else output
    if any(it.scheme.stage == Stage.LAYOUT for it in profiles):
        _tell_of_missing_printer(source[0])
    if for_each:
        if output is None or payload is not None or recipient is not None:
            raise CountermarkError("--for-each needs -o FOLDER, and neither --for nor --payload")
        stem = "copy" if file == STDIN else file.stem
        names = copy_names(stem + Path(result).suffix, names_in(for_each))
        copies = mark_copies(profiles, *source, names, model=model, rewrite=rewrite)
        _tell_of_earlier_marks(keyring, profiles, source, (result, _write(copies, names, output)))
        say(f"Wrote {len(names):,} {'copy' if len(names) == 1 else 'copies'} to {output}.")
        return
    _check_output(output, suffix_of(result))
    marked = mark_document(
        profiles, *source, payload=payload, recipient=recipient, model=model, rewrite=rewrite
    )
    _tell_of_earlier_marks(keyring, profiles, source, (result, marked))
    if output:
        try:
            write_atomically(output, [marked], private=False)
        except OSError as error:
            raise CountermarkError(f"cannot write {output}: {error.strerror}") from None
    elif sys.stdout.isatty():
        write(decode(result, marked))
    else:
        sys.stdout.buffer.write(marked)


def resources() -> None:
    """Install the English models that the wording and syntax schemes use.

    About 370 MB, from their makers. Whatever is there already is kept.
    """
    for ready in install():
        print(ready, flush=True)
