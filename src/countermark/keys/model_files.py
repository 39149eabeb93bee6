"""What a profile takes from a model's files, in a folder or on the Hugging Face Hub."""

import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from countermark.errors import KeyringError, loading, needs_extra
from countermark.text.tokenizer import Tokenizer

# Open, ungated, tuned for chat, and small enough for a laptop's CPU.
DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
# The variable that names a folder of tokenizers, each under its hash.
TOKENIZERS = "COUNTERMARK_TOKENIZERS"


def _downloaded(model: str, pattern: str) -> Path:
    """The model's own folder, or the Hub's cache once it holds the files that match `pattern`."""
    if Path(model).is_dir():
        return Path(model)
    from huggingface_hub import snapshot_download

    # Repositories often hold the same model again in subfolders, for other runtimes.
    wanted = ["config.json", pattern]
    return Path(snapshot_download(model, allow_patterns=wanted, ignore_patterns="*/*"))


def _checked_not_empty(tokenizer: Tokenizer) -> Tokenizer:
    # For a folder with no tokenizer files, transformers builds an empty one without complaint.
    if len(tokenizer.vocabulary) < 16:
        raise ValueError("it has no tokenizer")
    return tokenizer


def model_tokenizer(model: str) -> Tokenizer:
    with loading(model):
        definition = _downloaded(model, "tokenizer.json") / "tokenizer.json"
        if definition.exists():
            return _checked_not_empty(Tokenizer.from_json(definition.read_bytes()))
        # Older models, OPT among them, ship the parts from which transformers builds one.
        with needs_extra("generate"):
            from transformers import AutoTokenizer
        backend = AutoTokenizer.from_pretrained(model, mistral_format=False).backend_tokenizer
        return _checked_not_empty(Tokenizer.from_json(backend.to_str().encode()))


def _possible_definitions(model: str, digest: str) -> Iterator[bytes]:
    """What may be a model's tokenizer, nearest first. Nothing is written to disk."""
    import huggingface_hub as hub

    if folder := os.environ.get(TOKENIZERS):
        with suppress(OSError):
            yield Path(folder, f"{digest}.json").read_bytes()
    with suppress(OSError):
        yield Path(model, "tokenizer.json").read_bytes()
    with suppress(OSError, ValueError):
        if isinstance(cached := hub.try_to_load_from_cache(model, "tokenizer.json"), str):
            yield Path(cached).read_bytes()
    # Its releases use several HTTP libraries, each with errors of its own.
    with suppress(Exception):
        url, token = hub.hf_hub_url(model, "tokenizer.json"), hub.get_token()
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        response = hub.get_session().get(url, headers=headers, timeout=60)
        response.raise_for_status()
        yield response.content


def tokenizer_by_hash(model: str, digest: str) -> Tokenizer:
    """The tokenizer with this SHA-256. It is looked for when it is first used."""

    @cache
    def read() -> bytes:
        for definition in _possible_definitions(model, digest):
            if hashlib.sha256(definition).hexdigest() == digest:
                return definition
        raise KeyringError(
            f"cannot find the tokenizer of {model} that the key was made with: copy the keyring's "
            f"tokenizers/{digest}.json into a folder, and name that in {TOKENIZERS}"
        )

    return Tokenizer(digest, read)


def model_config(model: str) -> dict[str, Any]:
    with loading(model):
        return dict(json.loads((_downloaded(model, "config.json") / "config.json").read_bytes()))


def model_fingerprint(model: str) -> str:
    """SHA-256 over the hashes of the weight files that transformers would load."""
    with loading(model):
        for pattern in ("model*.safetensors", "pytorch_model*.bin"):
            if files := sorted(_downloaded(model, pattern).glob(pattern)):
                fingerprint = hashlib.sha256()
                for path in files:
                    with path.open("rb") as file:
                        fingerprint.update(hashlib.file_digest(file, "sha256").digest())
                return fingerprint.hexdigest()
        raise ValueError("it has no weight files")
