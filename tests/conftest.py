import io
import os
import random
import secrets
import shutil
import sys
from types import SimpleNamespace

import pytest
import toy
from hypothesis import settings

from countermark import Keyring, load_model
from countermark.cli import main

# Without a GPU, Triton's interpreter runs the kernels. It must be chosen before Triton is imported.
if not shutil.which("nvidia-smi"):
    os.environ["TRITON_INTERPRET"] = "1"

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_make_parametrize_id(val, argname):
    """A file's bytes may hold the time, and every worker must give a test the same name."""
    return argname if isinstance(val, bytes) else None


@pytest.fixture(autouse=True)
def keyring(tmp_path, monkeypatch):
    """The default keyring, so that no test can touch the real one."""
    monkeypatch.setenv("COUNTERMARK_KEYRING", str(tmp_path / "keyring"))
    return Keyring()


@pytest.fixture(autouse=True)
def _seeded_secrets(request, monkeypatch):
    """A test that names no secret or seed gets the same ones each time, so none fails by chance."""
    chance = random.Random(request.node.nodeid)
    monkeypatch.setattr(secrets, "token_bytes", lambda count=32: chance.randbytes(count))
    monkeypatch.setattr(secrets, "randbits", chance.getrandbits)


@pytest.fixture
def without_ocr(monkeypatch):
    """As if the `ocr` extra were not installed. It does not reach other processes."""
    monkeypatch.setitem(sys.modules, "rapidocr", None)


@pytest.fixture(scope="session")
def toy_folder(tmp_path_factory):
    import torch

    # Tiny tensors gain nothing from threads, and lose much when the machine is busy.
    torch.set_num_threads(1)
    return toy.save_model(tmp_path_factory.mktemp("model"))


@pytest.fixture(scope="session")
def toy_model(toy_folder):
    return load_model(toy_folder)


@pytest.fixture(params=toy.TOKEN_VARIANTS)
def variant(request):
    return request.param


@pytest.fixture
def cli(capsysbinary, monkeypatch):
    """Runs the command line in this process."""

    def run(*arguments, stdin=b""):
        capsysbinary.readouterr()
        monkeypatch.setattr(sys, "argv", ["countermark", *map(str, arguments)])
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin)))
        with pytest.raises(SystemExit) as stop:
            main()
        out, err = (stream.decode() for stream in capsysbinary.readouterr())
        return SimpleNamespace(status=stop.value.code or 0, out=out, err=err)

    return run
