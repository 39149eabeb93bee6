"""The command line and the service, started as a user would start them."""

import subprocess
import sys
import tempfile
from contextlib import contextmanager
from types import SimpleNamespace

from countermark import Keyring
from countermark.service.tokens import Tokens


def command(*arguments):
    return [sys.executable, "-m", "countermark", *map(str, arguments)]


@contextmanager
def keyring_of(profiles):
    """A temporary keyring."""
    with tempfile.TemporaryDirectory() as folder:
        keyring = Keyring(folder)
        for profile in profiles:
            keyring.add(profile)
        yield keyring


@contextmanager
def serving(profiles, *options):
    """A service of its own on a free loopback port: its `url`, `pid` and `tokens`."""
    with keyring_of(profiles) as keyring:
        serve = command("serve", "--port", 0, "--keyring", keyring.folder, *options)
        with subprocess.Popen(serve, stdout=subprocess.PIPE, text=True) as process:
            try:
                url = process.stdout.readline().split()[-1]
                tokens = Tokens(keyring.folder / "service")
                yield SimpleNamespace(url=url, pid=process.pid, tokens=tokens)
            finally:
                process.terminate()
