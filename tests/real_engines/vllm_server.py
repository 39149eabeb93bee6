"""`make test-vllm`: vLLM's own HTTP server with the plug-in, and `countermark probe` against it."""

import json
import os
import subprocess
import sys
import time
from contextlib import suppress

import httpx
import pytest
import toy

from countermark import Keyring

# Free, since the test runs in a network namespace of its own.
URL = "http://127.0.0.1:8000/v1"


@pytest.fixture(scope="module")
def served(tmp_path_factory, folder):
    keyring = Keyring(tmp_path_factory.mktemp("keys"))
    keyring.add(toy.profile("gumbel").with_payload_bits(16))
    command = [sys.executable, "-m", "vllm.entrypoints.openai.api_server", "--model", folder]
    command += ["--host", "127.0.0.1", "--served-model-name", "toy", "--enforce-eager"]
    command += ["--logits-processors", "countermark.engines.vllm_plugin:Watermark"]
    settings = {"KEYRING": str(keyring.folder), "KEY": "gumbel-0", "ENFORCE": "1"}
    environment = os.environ | {f"COUNTERMARK_{name}": value for name, value in settings.items()}
    with subprocess.Popen([*command, "--dtype", "float32"], env=environment) as server:
        try:
            while server.poll() is None:
                with suppress(httpx.ConnectError):
                    httpx.get(f"{URL}/models", timeout=None)
                    break
                time.sleep(1)
            assert server.poll() is None
            yield keyring
        finally:
            server.terminate()


@pytest.fixture
def probe(served, cli):
    def run(name, *options):
        place = "--endpoint", URL, "--keyring", served.folder, "--count", 3, "--temperature", 1
        result = cli("probe", name, *place, "--max-tokens", 150, "--json", *options)
        assert result.status == 0, result.err
        return json.loads(result.out)

    return run


def test_a_plain_request_gets_the_default_key(probe):
    assert probe("gumbel-0")["verdict"] == "marked"
    assert probe("gumbel-0", "--no-chat")["verdict"] == "marked"


def test_a_request_chooses_its_payload_or_a_key_added_since_the_start(probe, served):
    assert list(probe("gumbel-0", "--payload", "c0de", "--within", 100)["payloads"]) == ["c0de"]
    served.add(toy.profile("nested"))
    assert probe("nested-0", "--name-key")["verdict"] == "marked"
    unasked = probe("nested-0")
    assert (unasked["verdict"], list(unasked["other_keys"])) == ("not_found", ["gumbel-0"])


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({"vllm_xargs": {"countermark": "off"}}, "marks every reply"),
        ({"vllm_xargs": {"countermark_key": "missing"}, "stream": True}, "no key named"),
        ({"temperature": 0}, "greedy"),
        ({"use_beam_search": True, "n": 2}, "beam search"),
    ],
)
def test_a_refusal_says_why(served, fields, reason):
    body = {"model": "toy", "prompt": " yes", "max_tokens": 20} | fields
    response = httpx.post(f"{URL}/completions", json=body, timeout=None)
    assert reason in response.text and '"choices"' not in response.text
    assert response.status_code == 400 or fields.get("stream")
