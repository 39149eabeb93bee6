"""`make test-llama-cpp`: examples/llama_cpp_server.py, with the 135M model."""

import os
import subprocess
import sys
import time
from contextlib import suppress

import openai
import pytest

from countermark import detect

STORY = [{"role": "user", "content": "Write a long news article about a storm at sea."}]


def test_its_replies_are_marked_and_greedy_ones_fail(keyring):
    keyring.create("chat", model="HuggingFaceTB/SmolLM2-135M-Instruct", scheme="words")
    command = [sys.executable, "examples/llama_cpp_server.py", "--model", "runs/engines/small.gguf"]
    command += ["--host", "127.0.0.1", "--n_threads", "1", "--n_threads_batch", "1"]
    # The port is free, since the test runs in a network namespace of its own.
    client = openai.OpenAI(base_url="http://127.0.0.1:8000/v1", api_key="unused", max_retries=0)
    with subprocess.Popen(command, env=os.environ | {"COUNTERMARK_KEY": "chat"}) as server:
        try:
            while server.poll() is None:
                with suppress(openai.APIConnectionError):
                    client.models.list()
                    break
                time.sleep(0.5)
            options = {"model": "small", "messages": STORY, "max_tokens": 100, "n": 1}
            texts = [
                client.chat.completions.create(**options, temperature=1).choices[0].message.content
                for _ in range(2)
            ]
            assert texts[0] != texts[1] and detect("\n\n".join(texts), keyring).marked
            with pytest.raises(openai.APIStatusError, match="greedy"):
                client.chat.completions.create(**options, temperature=0)
        finally:
            server.terminate()
