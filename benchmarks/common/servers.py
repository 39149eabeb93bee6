"""Starts real llama-server and Ollama on the small model, and a gateway before any server.

Call these only under tools/loopback-only, as `make python-servers` does. That target installs them.
"""

import os
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import httpx
import openai
import psutil

from benchmarks.common.workspace import ROOT

ENGINES = ROOT / "runs/engines"
MODEL = "small"


class Server(NamedTuple):
    url: str
    process: psutil.Process

    def client(self, token="unused"):
        return openai.OpenAI(base_url=f"{self.url}/v1", api_key=token, max_retries=0)

    @property
    def cpu_seconds(self):
        family = [self.process, *self.process.children(recursive=True)]
        return sum(sum(it.cpu_times()[:2]) for it in family)


def _free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def _running(command, port, ready, **variables):
    assert [name for name, it in psutil.net_if_stats().items() if it.isup] == ["lo"]
    url = f"http://127.0.0.1:{port}"
    with tempfile.TemporaryFile() as log:
        process = psutil.Popen(
            [*map(str, command)], env=os.environ | variables, stdout=log, stderr=log
        )
        try:
            while not _answers(url + ready):
                if process.poll() is not None:
                    log.seek(0)
                    raise RuntimeError(log.read().decode(errors="replace")[-2000:])
                time.sleep(0.1)
            yield Server(url, process)
        finally:
            with suppress(psutil.NoSuchProcess):
                for each in [*process.children(recursive=True), process]:
                    each.kill()
            process.wait()


def _answers(url):
    with suppress(httpx.TransportError):
        return httpx.get(url, trust_env=False).is_success
    return False


@contextmanager
def llama_server(*options):
    """With its default four slots and samplers, on one thread."""
    command = [ENGINES / "llama-server/bin/llama-server", "--model", ENGINES / "small.gguf"]
    command += [
        "--no-cache-idle-slots",
        "--alias",
        MODEL,
        "--threads",
        1,
        "--port",
        port := _free_port(),
        *options,
    ]
    with _running(command, port, "/health", OMP_NUM_THREADS="1") as server:
        yield server


@contextmanager
def ollama(**modelfiles):
    """With `MODEL` on one thread. Each keyword names a copy, and gives more Modelfile lines."""
    program, port = ENGINES / "ollama/bin/ollama", _free_port()
    with tempfile.TemporaryDirectory() as folder:
        variables = {"OLLAMA_HOST": f"127.0.0.1:{port}", "OLLAMA_MODELS": folder}
        with _running([program, "serve"], port, "/", OLLAMA_NO_CLOUD="1", **variables) as server:
            for name, lines in ({MODEL: ""} | modelfiles).items():
                text = f"FROM {ENGINES / 'small.gguf'}\nPARAMETER num_thread 1\n{lines}\n"
                (path := Path(folder, "Modelfile")).write_text(text)
                create = [program, "create", name, "--file", path]
                subprocess.run(create, env=os.environ | variables, check=True, capture_output=True)
            yield server


@contextmanager
def gateway(keyring, key, upstream, *options):
    command = [sys.executable, "-m", "countermark", "gateway", key, "--upstream", upstream]
    command += ["--keyring", keyring.folder, "--port", port := _free_port(), *options]
    with _running(command, port, "/health") as server:
        yield server
