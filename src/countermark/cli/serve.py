"""`countermark serve`, and the commands that manage its callers' access tokens."""

import logging
import os
import sys
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from countermark.cli.options import Alpha, Issued, Json, KeyringFolder, issued_payloads
from countermark.cli.terminal import one_line, print_json, say, tell
from countermark.errors import CountermarkError, KeyringError, needs_extra
from countermark.files.reading import MAX_BYTES
from countermark.keys.keyring import Keyring
from countermark.service.settings import Settings
from countermark.service.tokens import Role, Tokens

# One process handles HTTP, and it cannot keep more than these busy with short texts.
DEFAULT_WORKERS = min(os.cpu_count() or 1, 4)

app = typer.Typer(rich_markup_mode=None)
tokens_app = typer.Typer(rich_markup_mode=None)
app.add_typer(tokens_app, name="tokens")

State = Annotated[
    Path | None,
    typer.Option(help="The folder for tokens and the signing key. Else service/ in the keyring."),
]
Host = Annotated[str, typer.Option(help="The address to listen on.")]
Port = Annotated[int, typer.Option(min=0, max=65535, help="0 takes a free one.")]
TlsCert = Annotated[Path | None, typer.Option(help="A certificate chain, for HTTPS.")]
TlsKey = Annotated[Path | None, typer.Option(help="That certificate's private key.")]
TokenName = Annotated[str, typer.Argument(metavar="NAME", help="Whose token it is.")]


class _LogFormatter(logging.Formatter):
    """Keeps each message on one inert line, since it may hold a file's name."""

    def formatMessage(self, record: logging.LogRecord) -> str:  # noqa: N802
        return one_line(super().formatMessage(record))


def start_logging() -> None:
    from countermark.service.worker import LOG_FORMAT

    handler = logging.StreamHandler()
    handler.setFormatter(_LogFormatter(LOG_FORMAT))
    logging.basicConfig(handlers=[handler])
    logging.getLogger("countermark").setLevel(logging.INFO)


def tls_files(cert: Path | None, key: Path | None) -> tuple[Path, Path] | None:
    if bool(cert) != bool(key):
        raise CountermarkError("--tls-cert and --tls-key go together")
    return (cert, key) if cert and key else None


def _state(context: typer.Context, state: Path | None, keyring_folder: Path | None) -> Path:
    """The service's state folder. --state and --keyring may come at any level of the command."""
    outer_state, outer_keyring = context.obj or (None, None)
    if chosen := state or outer_state:
        return chosen
    keyring = Keyring(keyring_folder or outer_keyring)
    if not len(keyring):
        raise KeyringError(
            f"there are no keys in {keyring.folder}: make one with countermark keygen"
        )
    if not keyring.folder.is_dir():
        raise CountermarkError("packed keys have no folder for the service's state: give --state")
    return keyring.folder / "service"


def _announce(callers: Tokens, url: str) -> None:
    """Print the address. Only a terminal gets a token in it, since other output may be a log."""
    if not callers.callers():
        if sys.stdout.isatty():
            # A browser sends this part of an address to no server and no proxy.
            url += f"/#token={callers.lend()}"
            tell("The link's token is trusted, and lasts until the service stops.")
        tell("To let callers in, make tokens with countermark serve tokens add NAME.")
    say(f"Serving at {url}")


@app.callback(invoke_without_command=True)
def serve(
    context: typer.Context,
    host: Host = "127.0.0.1",
    port: Port = 8000,
    workers: Annotated[
        int, typer.Option(min=1, help="Processes that detect and mark.")
    ] = DEFAULT_WORKERS,
    alpha: Alpha = Settings.alpha,
    issued: Issued = None,
    max_bytes: Annotated[
        int, typer.Option(min=1, max=MAX_BYTES, help="Of a request's body.")
    ] = Settings.max_bytes,
    max_characters: Annotated[
        int, typer.Option(min=1, max=MAX_BYTES, help="Of all the text in a request.")
    ] = Settings.max_characters,
    max_seconds: Annotated[
        int, typer.Option(min=1, max=86_400, help="Of work on one text or file.")
    ] = Settings.max_seconds,
    public: Annotated[
        bool, typer.Option("--public", help="Give verdicts to anyone, with no token.")
    ] = False,
    public_rate: Annotated[
        int, typer.Option(min=1, max=10**6, help="With --public: texts a minute for each address.")
    ] = 10,
    proxies: Annotated[
        int, typer.Option(min=0, max=8, help="With --public: how many add to X-Forwarded-For.")
    ] = 0,
    tls_cert: TlsCert = None,
    tls_key: TlsKey = None,
    state: State = None,
    keyring_folder: KeyringFolder = None,
) -> None:
    """Run the detection service and its web page."""
    if context.invoked_subcommand:
        context.obj = state, keyring_folder
        return
    tls = tls_files(tls_cert, tls_key)
    with needs_extra("serve"):
        from countermark.service import server
    settings = Settings(
        Keyring(keyring_folder).folder,
        _state(context, state, keyring_folder),
        alpha=alpha,
        issued=tuple(issued_payloads(issued)),
        workers=workers,
        max_bytes=max_bytes,
        max_characters=max_characters,
        max_seconds=max_seconds,
        public_rate=public_rate if public else None,
        proxies=proxies,
    )
    start_logging()
    callers = Tokens(settings.state)
    server.serve(settings, callers, host, port, tls=tls, on_ready=partial(_announce, callers))


@app.command()
def init(context: typer.Context, state: State = None, keyring_folder: KeyringFolder = None) -> None:
    """Make the signing key now, for a service that will not be able to write."""
    with needs_extra("serve"):
        from countermark.service.receipts import Signer
    Signer.stored_in(folder := _state(context, state, keyring_folder))
    say(f"The signing key is in {folder}.")


@tokens_app.callback(invoke_without_command=True)
def tokens(
    context: typer.Context,
    as_json: Json = False,
    state: State = None,
    keyring_folder: KeyringFolder = None,
) -> None:
    """List the service's tokens, or add or revoke one. No restart is needed."""
    if context.invoked_subcommand:
        context.obj = state or context.obj[0], keyring_folder or context.obj[1]
        return
    callers = Tokens(_state(context, state, keyring_folder)).callers()
    if not callers and not as_json:
        say("No tokens. Make one with countermark serve tokens add NAME.")
    for caller in callers:
        if as_json:
            print_json(caller.model_dump(include={"name", "role", "rate"}))
        else:
            say(f"{caller.name}  {caller.role}  {caller.rate:,} texts a minute")


@tokens_app.command()
def add(
    context: typer.Context,
    name: TokenName,
    role: Annotated[
        Role,
        typer.Option(
            help="Ordinary: verdicts. Trusted: details, and marking. Monitor: metrics. "
            "Chat: replies from the gateway."
        ),
    ] = "ordinary",
    rate: Annotated[
        int | None,
        typer.Option(min=1, max=10**9, help="Texts a minute. Else 60, 600,000 if trusted, or 600."),
    ] = None,
    state: State = None,
    keyring_folder: KeyringFolder = None,
) -> None:
    """Print a new token. Every caller needs one."""
    say(Tokens(_state(context, state, keyring_folder)).add(name, role, rate))
    tell("Keep this token now: only its hash is stored.")


@tokens_app.command()
def revoke(
    context: typer.Context,
    name: TokenName,
    state: State = None,
    keyring_folder: KeyringFolder = None,
) -> None:
    """Refuse a token, from the next request on."""
    Tokens(_state(context, state, keyring_folder)).revoke(name)
    say(f"Revoked {name}.")
