"""The sentence encoder: texts to unit vectors. It runs in ONNX Runtime, and needs no torch."""

import hashlib
import os
import re
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from countermark.errors import loading, needs_extra
from countermark.nlp import bert
from countermark.text.tokenizer import Tokenizer

# sentence-transformers/all-MiniLM-L6-v2, exported to ONNX. Marked text depends on these weights.
DEFAULT = "Xenova/all-MiniLM-L6-v2@751bff37182d3f1213fa05d7196b954e230abad9"
# It gives a sentence and its translations, in some 50 languages, nearly the same vector.
MULTILINGUAL = (
    "sentence-transformers/paraphrase-multilingual-mpnet-base-v2"
    "@4328cf26390c98c5e3c738b4460a05b95f4911f5"
)
# The rest of a longer text is not read.
MAX_TOKENS = 256

_FILES = ("onnx/model.onnx", "tokenizer.json")
_WEIGHT_FILES = (*bert.FILES, "tokenizer.json")
_VERSIONED = re.compile(r"(.*?)(?:@([0-9a-f]{40}))?", re.DOTALL)
_BATCH_TOKENS = 1024

# [texts, dimensions]
Embeddings = NDArray[np.float32]


def _download(name: str, revision: str | None) -> tuple[Path, Sequence[str]]:
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import EntryNotFoundError

    def fetched(files: Sequence[str]) -> tuple[Path, Sequence[str]]:
        *_, last = (hf_hub_download(name, file, revision=revision) for file in files)
        return Path(last).parent, files

    if name == MULTILINGUAL.partition("@")[0]:
        return fetched(_WEIGHT_FILES)
    try:
        return fetched(_FILES)
    except EntryNotFoundError:
        return fetched(_WEIGHT_FILES)


def _locate(model: str) -> tuple[Path, Sequence[str], str]:
    """The model's folder and files, and its name with "@" and a commit or a hash of those files."""
    match = _VERSIONED.fullmatch(model)
    assert match
    name, wanted = match.groups()
    if not Path(name).is_dir():
        folder, files = _download(name, wanted)
        return folder, files, f"{name}@{folder.name}"
    folder, digest = Path(name).resolve(), hashlib.sha256()
    files = _FILES if (folder / _FILES[0]).exists() else _WEIGHT_FILES
    for file in files:
        with (folder / file).open("rb") as stream:
            digest.update(hashlib.file_digest(stream, "sha256").digest())
    version = digest.hexdigest()[:40]
    if wanted not in (None, version):
        raise ValueError("its files have changed since the key was made")
    return folder, files, f"{folder}@{version}"


class _Encoder:
    """A loaded ONNX model, whose token states are mean-pooled and normalised."""

    def __init__(self, model: str) -> None:
        with needs_extra("meaning"):
            import onnxruntime
        options = onnxruntime.SessionOptions()
        # It would otherwise take every core, even in a worker that was given one.
        options.intra_op_num_threads = int(os.environ.get("OMP_NUM_THREADS") or 0)
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        with loading(model, f"that holds {_FILES[1]}, and {_FILES[0]} or {bert.FILES[1]}"):
            folder, files, self.pinned = _locate(model)
            self._tokenizer = Tokenizer.from_json((folder / _FILES[1]).read_bytes())
            # It is otherwise parsed on first use, where a fault would go unexplained.
            self._tokenizer.framed([""])
            self._bert = None if files == _FILES else bert.Bert(folder)
            self._session = onnxruntime.InferenceSession(
                self._bert.graph() if self._bert else folder / _FILES[0],
                options,
                providers=["CPUExecutionProvider"],
            )
        self._inputs = [given.name for given in self._session.get_inputs()]

    def tokens(self, texts: Sequence[str]) -> list[list[int]]:
        cut = [text[: 32 * MAX_TOKENS].encode(errors="replace").decode() for text in texts]
        return [ids[:-1][: MAX_TOKENS - 1] + ids[-1:] for ids in self._tokenizer.framed(cut)]

    def __call__(self, texts: Sequence[str]) -> Embeddings:
        rows = self.tokens(texts or [""])
        lengths = np.array([len(row) for row in rows])
        # Only rows of one length share a batch: no padding, so no text affects another's vector.
        order, pooled = np.argsort(lengths, kind="stable"), []
        for alike in np.split(order, np.flatnonzero(np.diff(lengths[order])) + 1):
            size = _BATCH_TOKENS // max(lengths[alike[0]], 1)
            for first in range(0, len(alike), size):
                pooled.append(self._mean_states([rows[row] for row in alike[first : first + size]]))
        vectors = np.concatenate(pooled)[np.argsort(order)][: len(texts)]
        return np.asarray(vectors / np.linalg.norm(vectors, axis=1, keepdims=True), np.float32)

    def _mean_states(self, rows: list[list[int]]) -> Embeddings:
        ids = np.array(rows, np.int64)
        known: dict[str, object] = {
            "input_ids": ids,
            "attention_mask": ids * 0 + 1,
            "token_type_ids": ids * 0,
        }
        if self._bert:
            known = {"inputs": self._bert.inputs(ids)}
        states = self._session.run(None, {name: known[name] for name in self._inputs})[0]
        return np.asarray(states.mean(axis=1), np.float32)


_encoder = cache(_Encoder)


def pinned(model: str = DEFAULT) -> str:
    """`model` with its version, for a key to store. `embed` refuses any other version of it."""
    return _encoder(model).pinned


def embed(texts: Sequence[str], model: str = DEFAULT) -> Embeddings:
    """[texts, dimensions], each of length 1.

    Machines differ in about the sixth decimal place, or the third for a model with no ONNX export.
    """
    return _encoder(model)(texts)


def token_counts(texts: Sequence[str], model: str = DEFAULT) -> list[int]:
    """Each text's length in the encoder's tokens, less the two that frame it."""
    return [max(len(ids) - 2, 0) for ids in _encoder(model).tokens(texts)] if texts else []
