"""countermark verify."""

from pathlib import Path
from typing import Annotated

import typer

from countermark.cli.options import Json
from countermark.cli.terminal import print_json, say
from countermark.cli.verdicts import CAVEATS, unread_lines
from countermark.errors import needs_extra
from countermark.files.reading import read_bytes, read_text

_VERDICTS = {
    "marked": "marked",
    "not_found": "no mark found, which does not show that a person wrote it",
    "too_short": "too short to test",
}


def verify(
    file: Annotated[Path, typer.Argument(metavar="RECEIPT", help="Or - for standard input.")],
    public_key: Annotated[Path, typer.Option(help="The service's, from its /v1/public-key.")],
    content: Annotated[
        Path | None, typer.Option(help="The text or file that the receipt should be for.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Check a receipt, offline. One that fails gives status 2."""
    with needs_extra("verify"):
        from countermark.service import receipts
    pem = read_text(public_key).encode()
    receipt = receipts.verify(read_bytes(file), pem, read_bytes(content) if content else None)
    if as_json:
        print_json(receipt.model_dump() | {"content_checked": content is not None})
        return
    lines = [
        f"The receipt is genuine. Its verdict: {_VERDICTS[receipt.verdict]}.",
        f"It is for {content}."
        if content
        else f"No content was compared: give --content. Its SHA-256 is {receipt.content_sha256}.",
        f"Signed at {receipt.time} by {receipt.software}, which searched for "
        f"{', '.join(receipt.technique)} at p < {receipt.alpha}.",
    ]
    if mark := receipt.mark:
        facts = {"Key": mark.key, "scheme": mark.scheme, "model": mark.model}
        facts["payload"] = mark.payload
        lines.append(", ".join(f"{name} {fact}" for name, fact in facts.items() if fact) + ".")
        lines += (caveat for flag, caveat in CAVEATS.items() if getattr(mark, flag))
    say(*lines, *unread_lines(receipt.unread))
