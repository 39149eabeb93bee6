"""countermark gateway."""

import os
from typing import Annotated

import typer

from countermark.cli.options import KeyringFolder, Name
from countermark.cli.serve import Host, Port, State, TlsCert, TlsKey, start_logging, tls_files
from countermark.cli.terminal import say, tell
from countermark.errors import needs_extra
from countermark.files.reading import MAX_BYTES
from countermark.gateway.settings import Refuse, Settings
from countermark.keys.keyring import Keyring
from countermark.service.tokens import Tokens


def gateway(
    name: Name,
    upstream: Annotated[
        str, typer.Option(metavar="URL", help="The server. Its API key is COUNTERMARK_API_KEY.")
    ],
    host: Host = "127.0.0.1",
    port: Port = 8100,
    recipients: Annotated[
        bool,
        typer.Option("--recipients", help="Have each reply name the owner of the caller's token."),
    ] = False,
    within: Annotated[
        int | None, typer.Option(help="Steer each reply to be detectable by this token.")
    ] = None,
    refuse: Annotated[
        Refuse,
        typer.Option(help="What to refuse if it cannot be marked. 'all' adds JSON and tools."),
    ] = Settings.refuse,
    parallel: Annotated[
        int | None,
        typer.Option(min=1, max=1024, help="Replies at once. Else llama-server's slots, or 1."),
    ] = None,
    timeout: Annotated[
        float, typer.Option(min=0.1, max=86_400, help="Seconds that the upstream may be silent.")
    ] = Settings.timeout,
    max_bytes: Annotated[
        int, typer.Option(min=1, max=MAX_BYTES, help="Of a request's body.")
    ] = Settings.max_bytes,
    tls_cert: TlsCert = None,
    tls_key: TlsKey = None,
    state: State = None,
    keyring_folder: KeyringFolder = None,
) -> None:
    """Mark the replies of Ollama, llama-server or a hosted API, as an OpenAI-compatible proxy."""
    tls = tls_files(tls_cert, tls_key)
    with needs_extra("gateway"):
        from countermark.gateway.app import serve
    api_key = os.environ.get("COUNTERMARK_API_KEY", "").strip() or None
    settings = Settings(
        name, upstream, api_key, within, refuse, recipients, parallel, timeout, max_bytes
    )
    keyring = Keyring(keyring_folder)
    tokens = Tokens(state or keyring.folder / "service")

    def announce(url: str) -> None:
        if not tokens.callers():
            tell("There are no tokens, so any program on this machine may call.")
        say(f"Serving at {url}/v1")

    start_logging()
    serve(settings, keyring, tokens, host, port, tls=tls, on_ready=announce)
