"""The stored keyring, the toy models and the unmarked texts that the pinned cases share."""

import hashlib
import io
import json
import random
import shutil
from functools import cached_property
from pathlib import Path

import numpy as np

from countermark import Keyring, load_model

HERE = Path(__file__).parent
KEYRING, EXPORT = HERE / "keyring", HERE / "export"
# Model-written English, for the schemes that mark existing text.
ESSAY = (HERE.parent / "samples" / "essay.txt").read_text(encoding="utf-8")
WIDTH = 32


def digest(value):
    """A short hash of bytes, or of anything that JSON can hold."""
    data = value if isinstance(value, bytes) else json.dumps(value).encode()
    return hashlib.sha256(data).hexdigest()[:16]


def recorded(name):
    """Each case's record, from one of the files that `record.py` wrote."""
    return dict(map(json.loads, (HERE / f"{name}.jsonl").read_bytes().splitlines()))


def save_model(folder, tokenizer_json):
    """Save a one-layer Llama whose weights are hash output, and so the same on every machine."""
    from safetensors.numpy import save_file

    size = len(json.loads(tokenizer_json)["model"]["vocab"])
    layer = "model.layers.0"
    shapes = {
        "model.embed_tokens": (size, WIDTH),
        "lm_head": (size, WIDTH),
        **{f"{layer}.self_attn.{part}_proj": (WIDTH, WIDTH) for part in "qkvo"},
        **{f"{layer}.mlp.{part}_proj": (WIDTH, WIDTH) for part in ("gate", "up", "down")},
    }
    weights = {}
    for name, shape in shapes.items():
        stream = hashlib.shake_128(name.encode()).digest(2 * shape[0] * shape[1])
        values = np.frombuffer(stream, "<i2").reshape(shape) / 2**16
        weights[f"{name}.weight"] = values.astype(np.float32)
    for name in ("model.norm", f"{layer}.input_layernorm", f"{layer}.post_attention_layernorm"):
        weights[f"{name}.weight"] = np.ones(WIDTH, np.float32)
    # The end, unknown and paragraph tokens are rare.
    weights["lm_head.weight"][:3] = 0
    config = {
        "model_type": "llama",
        "vocab_size": size,
        "hidden_size": WIDTH,
        "intermediate_size": WIDTH,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
        "max_position_embeddings": 512,
        "tie_word_embeddings": False,
        **{f"{token}_token_id": 0 for token in ("bos", "eos", "pad")},
    }
    tokenizer_config = {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "eos_token": "<end>",
        "pad_token": "<end>",
        "chat_template": " yes {{ messages[-1].content }}",
    }
    folder.mkdir(parents=True)
    save_file(weights, folder / "model.safetensors", {"format": "pt"})
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "tokenizer_config.json").write_text(json.dumps(tokenizer_config))
    (folder / "tokenizer.json").write_bytes(tokenizer_json)
    return str(folder)


class Material:
    """Working copies of the stored keyrings, and their models, in `folder`."""

    def __init__(self, folder):
        self.folder = folder
        self.keyring = Keyring(shutil.copytree(KEYRING, folder / "keyring"))
        self.export = Keyring(shutil.copytree(EXPORT, folder / "export"))
        self.keys = {key.name: key for key in self.keyring}
        self._folders, self._models = {}, {}

    def tokenizer_json(self, key):
        profile = json.loads((KEYRING / f"{key}.json").read_bytes())
        return (KEYRING / "tokenizers" / f"{profile['tokenizer_sha256']}.json").read_bytes()

    def model_folder(self, key):
        name = self.keys[key].model
        if name not in self._folders:
            self._folders[name] = save_model(self.folder / name, self.tokenizer_json(key))
        return self._folders[name]

    def model(self, key):
        folder = self.model_folder(key)
        if folder not in self._models:
            self._models[folder] = load_model(folder)
        return self._models[folder]

    def _vocabulary(self, key):
        return json.loads(self.tokenizer_json(key))["model"]["vocab"]

    @cached_property
    def ids(self):
        """The id of each token of the toy language. A word's token starts with a space."""
        return self._vocabulary("gumbel")

    def words(self, count, seed):
        """Unmarked toy text. Early words are commoner, so contexts recur as in real text."""
        tokens, rng = sorted(self.ids, key=self.ids.get)[3:], random.Random(seed)
        return "".join(tokens[int(rng.random() ** 2 * len(tokens))] for _ in range(count))

    def prose(self, count):
        """Unmarked toy sentences, in the language of the keys that reword."""
        tokens, rng = sorted(self._vocabulary("rewording")), random.Random(0)
        inner = [token for token in tokens if token[1:].isalpha() and token.islower()]
        first = [token for token in tokens if token[1:].isalpha() and token.istitle()]
        last = [token for token in tokens if token.endswith(".") and token.islower()]
        places = [first, *[inner] * 16, last] * count
        return "".join(place[int(rng.random() * len(place))] for place in places).strip()


def web_page():
    """The essay as HTML, with styling and with parts that marking must leave alone."""
    paragraphs = ESSAY.strip().replace(" and ", " <em>and</em> ").split("\n\n")
    body = "\n".join(f"<p>{paragraph}</p>" for paragraph in paragraphs)
    return (
        '<!DOCTYPE html>\n<html><head><meta charset="utf-8"><title>A little essay</title></head>\n'
        f"<body><h1>A little essay</h1>\n{body}\n<pre>leave this code alone</pre>\n"
        '<p>See <a href="#top">the first lines</a> &amp; the last.</p></body></html>\n'
    ).encode()


def word_file():
    """The essay as DOCX, with a heading, and each paragraph's first word in bold."""
    import docx

    document, file = docx.Document(), io.BytesIO()
    document.add_heading("A little essay")
    for text in ESSAY.strip().split("\n\n"):
        first, rest = text.split(" ", 1)
        paragraph = document.add_paragraph()
        paragraph.add_run(first).bold = True
        paragraph.add_run(f" {rest}")
    document.save(file)
    return file.getvalue()
