import socket
import stat
import sys
from pathlib import Path

from countermark.cli import serve
from countermark.service.tokens import Tokens

HI = {"text": "Hi"}


def test_a_token_works_from_when_it_is_added_until_it_is_revoked(service, cli):
    where = ("--keyring", service.keyring.folder)
    token = cli("serve", "tokens", "add", "press.office", "--rate", 7, *where).out.strip()
    assert service.ask("/v1/access", token).json().items() >= {
        ("role", "ordinary"),
        ("texts_a_minute", 7),
    }
    assert "press.office  ordinary  7 texts" in cli("serve", *where, "tokens").out
    assert "exists" in cli("serve", "tokens", *where, "add", "press.office").err
    assert cli("serve", *where, "tokens", "revoke", "press.office").status == 0
    assert service.ask("/v1/access", token).status_code == 401


def test_only_the_exact_token_is_accepted(service):
    name, _, secret = service.ordinary.rpartition(".")
    trusted_name = service.trusted.rpartition(".")[0]
    for wrong in (
        None,
        name,
        f"{name}.",
        f"{name}.{secret}x",
        f"{trusted_name}.{secret}",
        "../a.b",
    ):
        reply = service.ask("/v1/detect", wrong, json=HI)
        assert (reply.status_code, reply.headers["WWW-Authenticate"]) == (401, "Bearer")


def test_a_first_run_lends_a_token_to_a_terminal_and_to_nothing_else(tmp_path, capsys, monkeypatch):
    tokens, url = Tokens(tmp_path), "http://127.0.0.1:8000"

    def announced(terminal):
        monkeypatch.setattr(sys.stdout, "isatty", lambda: terminal)
        serve._announce(tokens, url)
        return capsys.readouterr()

    assert announced(False).out == f"Serving at {url}\n" and not tokens.find("")
    shown = announced(True)
    token = shown.out.removeprefix(f"Serving at {url}/#token=").strip()
    assert tokens.find(token).role == "trusted" and token not in shown.err
    assert not tokens.find(token[:-1]) and not any(tmp_path.iterdir())
    tokens.add("first")
    assert announced(True).out == f"Serving at {url}\n"
    assert stat.S_IMODE((tokens.folder / "first.json").stat().st_mode) == 0o600


def test_loopback_needs_a_token_even_if_none_was_ever_made(service):
    aside = service.tokens.folder.rename(service.tokens.folder.with_name("aside"))
    reply = service.ask("/v1/detect", json=HI)
    aside.rename(service.tokens.folder)
    assert reply.status_code == 401 and "tokens add" in reply.json()["detail"]


def test_a_token_of_format_1_stays_valid():
    caller = Tokens(Path(__file__).parent / "golden").find("golden.not-a-secret")
    assert (caller.name, caller.role, caller.rate) == ("golden", "trusted", 120)


def test_the_service_will_not_start_wrongly(keyring, cli, monkeypatch):
    assert "no keys" in cli("serve", "--port", 0).err
    keyring.create("k", scheme="homoglyph")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "cannot listen" in cli("serve", "--port", taken.getsockname()[1]).err
    assert "TLS" in cli("serve", "--port", 0, "--tls-cert", "absent", "--tls-key", "absent").err
    # Should the check fail, nothing must listen beyond loopback.
    monkeypatch.delattr(socket, "create_server")
    refused = cli("serve", "--host", "0.0.0.0")
    assert refused.status == 2 and "need tokens" in refused.err
