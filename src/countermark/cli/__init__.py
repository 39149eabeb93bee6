"""The command line: parse, call, render."""

import os
import sys

import typer

from countermark.cli import calibrate, demo, detect, evaluate, generate, keys, mark
from countermark.cli.terminal import complain
from countermark.errors import CountermarkError

# A pretty traceback would print local variables, and secrets are among them.
app = typer.Typer(
    help="Watermark text and trace it back, with honest p-values.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command()(demo.demo)
app.command()(keys.keygen)
app.add_typer(keys.app, name="keys")
app.command()(generate.generate)
app.command()(mark.mark)
app.command()(detect.detect)
app.command()(calibrate.calibrate)
app.command("eval")(evaluate.evaluate)


def main() -> None:
    if not sys.stderr.isatty():
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    try:
        app(prog_name="countermark")
    except CountermarkError as error:
        complain(error)
        sys.exit(2)
