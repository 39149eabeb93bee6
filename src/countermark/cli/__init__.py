"""The `countermark` command. Each module here parses options, calls the library and prints."""

import os
import sys
from typing import Annotated

import typer

from countermark.cli import (
    audit,
    calibrate,
    detect,
    distill,
    evaluate,
    gateway,
    generate,
    keys,
    mark,
    probe,
    protect,
    recipients,
    scan,
    serve,
    verify,
)
from countermark.cli.terminal import complain, escape_unencodable_output
from countermark.errors import CountermarkError

# A pretty traceback would print local variables, and secrets are among them.
app = typer.Typer(
    help="Watermark text and trace it back, with honest p-values.",
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command()(generate.demo)
app.command(epilog=keys.SCHEMES_HELP)(keys.keygen)
app.add_typer(keys.app, name="keys")
app.command()(recipients.recipients)
app.command()(generate.generate)
app.command()(mark.mark)
app.command()(mark.resources)
app.command()(detect.detect)
app.command()(scan.scan)
app.command()(calibrate.calibrate)
app.command("eval")(evaluate.evaluate)
app.command()(probe.probe)
app.add_typer(serve.app, name="serve")
app.command()(gateway.gateway)
app.command()(verify.verify)
app.command()(protect.protect)
app.command()(audit.audit)
app.command()(distill.distill)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(version("countermark"))
        raise typer.Exit


@app.callback(invoke_without_command=True)
def _top(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", callback=_print_version)] = False,
) -> None:
    if not context.invoked_subcommand:
        print(context.get_help())


def main() -> None:
    """Run the command. An error that the user can mend is one line, and exit status 2."""
    escape_unencodable_output()
    if not sys.stderr.isatty():
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    try:
        sys.exit(app(prog_name="countermark", standalone_mode=False))
    except typer.TyperException as error:
        complain(f"{error.format_message()} See --help.")
    except (CountermarkError, OSError) as error:
        complain(error)
    sys.exit(2)
