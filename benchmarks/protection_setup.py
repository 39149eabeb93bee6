"""The collections and tuned models behind docs/figures.md. Each is made once, under runs/audit."""

import json
import random
import re
import sys
import time
from functools import cache
from pathlib import Path

import numpy as np
from corpus import sources

from countermark import Keyring, load_model
from countermark.audit.protection import protect
from countermark.text.records import texts
from countermark.training.finetune import finetune
from countermark.training.settings import Training

RUNS = Path("runs/audit")
REWRITER = "HuggingFaceTB/SmolLM2-360M-Instruct"
BASE = "distilbert/distilgpt2"
DOCUMENTS = 42
KEYS = ("a", "b", "c")
TRAINING = {"learning_rate": 3e-4, "batch_size": 4, "block_size": 128}


@cache
def paragraphs():
    """The plain paragraphs of Python's manual: three sets of documents, then all the rest."""
    plain = re.compile(r"[A-Z][A-Za-z0-9 ,.;'()-]+\.")
    found = list(dict.fromkeys(filter(plain.fullmatch, sources()["manual"].split("\n\n"))))
    random.Random(0).shuffle(found)
    chosen = [text for text in found if 260 <= len(text) <= 520][: 3 * DOCUMENTS]
    return [*(chosen[first::3] for first in range(3)), [it for it in found if it not in chosen]]


def keyring():
    return Keyring(RUNS / "keys")


def key(name, model=REWRITER):
    """A secret is its key's name, padded, so that runs repeat."""
    if name not in keyring():
        keyring().create(name, model=model, secret=name.ljust(40, ".").encode())
    return keyring()[name]


def originals(name):
    return paragraphs()[KEYS.index(name)]


def collection(name):
    """The protected folder."""
    folder, source = RUNS / name, RUNS / f"originals-{name}.jsonl"
    if not (folder / source.name).exists():
        source.write_text("".join(json.dumps({"text": text}) + "\n" for text in originals(name)))
        start = time.process_time()
        report = protect(key(name), source, folder)
        print(name, report, f"{time.process_time() - start:.0f} CPU seconds", flush=True)
    return folder


def protected(name):
    return list(texts([collection(name)]))


@cache
def base():
    return load_model(BASE)


def tuned(names, percent, epochs):
    """The base model, trained on text of which each named collection is `percent`.

    The rest is the other collections' originals, as far as they fit, and more of the manual. With
    no names it is a control. Each epoch has its own warm-up and decay, and its own folder.
    """
    folder = RUNS / "models" / f"{'+'.join(names) or 'control'}-{percent}-{epochs}"
    if not folder.exists():
        taken = [KEYS.index(name) for name in names]
        mix = [text for name in names for text in protected(name)]
        mix += [text for part in range(4) if part not in taken for text in paragraphs()[part]]
        sizes = np.array([len(base().tokenizer.encode(text)) + 1 for text in mix])
        largest = sizes[: max(len(names), 1) * DOCUMENTS].reshape(-1, DOCUMENTS).sum(axis=1).max()
        mix = mix[: sizes.cumsum().searchsorted(largest * 100 / percent) + 1]
        print(folder.name, sizes[: len(mix)].sum(), "tokens", flush=True)
        random.Random(epochs).shuffle(mix)
        start = BASE if epochs == 1 else tuned(names, percent, epochs - 1)
        finetune(start, mix, folder, Training(seed=epochs, **TRAINING))
    return str(folder)


if __name__ == "__main__":
    # A collection's name, or a model's, such as a+b:5:1 or, for a control, :5:1.
    for name, *settings in (argument.split(":") for argument in sys.argv[1:]):
        if settings:
            tuned(list(filter(None, name.split("+"))), *map(int, settings))
        else:
            collection(name)
