"""What a profile takes from a model's files, in a folder or on the Hugging Face Hub."""

import hashlib
import json
from pathlib import Path
from typing import Any

from countermark.errors import loading, needs_extra
from countermark.text.tokenizer import Tokenizer

# Open, ungated, tuned for chat, and small enough for a laptop's CPU.
DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-1.7B-Instruct"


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
