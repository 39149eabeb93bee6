"""`make test-read-only`: both servers as `nobody`, with nowhere to write. Linux only."""

import os
import subprocess
import sys
from contextlib import contextmanager

import httpx
import stand_in
import toy

from countermark import detect

# In user and mount namespaces of its own, which leave the machine's mounts as they are.
READ_ONLY = """
for mount in $(findmnt --list --noheadings --output TARGET | grep -v ^/proc); do
    mount --options remount,bind,ro "$mount" 2>/dev/null
done
for folder in /tmp /var/tmp /dev/shm "$PWD"; do test ! -w "$folder" || exit 1; done
exec unshare --map-user 65534 --map-group 65534 "$@"
"""


@contextmanager
def confined(variables, *arguments):
    command = [
        "unshare",
        "--map-root-user",
        "--mount",
        "sh",
        "-c",
        READ_ONLY,
        "sh",
        sys.executable,
        "-m",
        "countermark",
    ]
    variables |= {name: os.environ[name] for name in ("PATH", "PYTHONPATH") if name in os.environ}
    with subprocess.Popen(
        [*command, *arguments, "--port=0"], env=variables, stdout=subprocess.PIPE
    ) as process:
        try:
            greeting = process.stdout.readline().decode()
            assert greeting.startswith("Serving at")
            yield greeting.split()[-1]
        finally:
            process.terminate()


def test_both_serve_from_a_variable(cli, keyring, tmp_path):
    key, state = keyring.add(stand_in.profile()), tmp_path / "state"
    cli("serve", "init", "--state", state)
    token = cli("serve", "tokens", "add", "me", "--role=trusted", "--state", state).out.strip()
    subprocess.run(["cp", "-r", keyring.folder / "tokenizers", tmp_path], check=True)
    variables = {"COUNTERMARK_PACKED_KEYS": cli("keys", "pack", "chat").out}
    variables["COUNTERMARK_TOKENIZERS"] = str(tmp_path / "tokenizers")
    client = httpx.Client(headers={"Authorization": f"Bearer {token}"}, timeout=600)
    with stand_in.in_thread(stand_in.started()) as upstream:
        options = "chat", "--upstream", f"{upstream.url}/llama", "--state", state
        with confined(variables, "gateway", *options) as url:
            body = {"model": "toy", "prompt": toy.text(None, 3), "max_tokens": 100}
            text = client.post(f"{url}/completions", json=body).json()["choices"][0]["text"]
    assert detect(text, key).marked
    with confined(variables, "serve", "--workers=1", "--state", state) as url:
        answer = client.post(f"{url}/v1/detect", json={"text": text, "receipt": True}).json()
    assert answer["key"] == "chat" and answer["receipt"]["signature"]
