"""A model's forward passes over drafts, stored so that many audits can share them."""

import json
from functools import cached_property
from pathlib import Path

from countermark import load_model


class Readings:
    """An audit's reader. The model is loaded only for a text that it has not read yet."""

    def __init__(self, study, model, label):
        self._model, self._path = model, study.path(f"readings/{Path(model).name}.{label}.json")
        self._stored = json.loads(self._path.read_text()) if self._path.exists() else {}

    @cached_property
    def _reader(self):
        from countermark.models.queries import WordReader

        return WordReader(load_model(self._model))

    def __call__(self, texts):
        if new := {repr(text): text for text in texts if repr(text) not in self._stored}:
            self._stored |= zip(new, self._reader([*new.values()]), strict=True)
            self._path.write_text(json.dumps(self._stored))
        return [self._stored[repr(text)] for text in texts]
