"""A model's forward passes over drafts, stored so that many audits can share them."""

import json
from functools import cache, cached_property
from pathlib import Path

from protection_setup import RUNS, collection, keyring

from countermark import load_model
from countermark.audit.collection import Collection
from countermark.audit.manifest import Manifest
from countermark.engines.word_reader import WordReader


@cache
def opened(name):
    return Collection.open(collection(name), Manifest.read(collection(name)), keyring())


class Kept:
    """What a model gave, by what it was asked. The model is loaded only for something new."""

    def __init__(self, model, label):
        self._name, self._path = model, RUNS / "kept" / f"{Path(model).name}.{label}.json"
        self._kept = json.loads(self._path.read_text()) if self._path.exists() else {}

    @cached_property
    def _model(self):
        return load_model(self._name)

    def _keep(self, new):
        self._kept |= new
        self._path.parent.mkdir(exist_ok=True)
        self._path.write_text(json.dumps(self._kept))


class Readings(Kept):
    def __call__(self, texts):
        if new := {repr(text): text for text in texts if repr(text) not in self._kept}:
            self._keep(dict(zip(new, WordReader(self._model)([*new.values()]), strict=True)))
        return [self._kept[repr(text)] for text in texts]
