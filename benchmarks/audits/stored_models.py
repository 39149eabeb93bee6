"""Stand-ins for a model that store its answers, so that many audits can share them."""

import json
from collections import Counter
from functools import cached_property

from countermark import load_model


class _Stored:
    """The model is loaded only for a question that it has not answered yet."""

    def __init__(self, study, model, label):
        self._name, self._path = model, study.store(model, f"{label}.{type(self).__name__}")
        self._answers = json.loads(self._path.read_text()) if self._path.exists() else {}

    @cached_property
    def _model(self):
        return load_model(self._name)

    def _keep(self, new):
        self._answers |= new
        self._path.write_text(json.dumps(self._answers))


class Readings(_Stored):
    """A model's forward passes over drafts."""

    def __call__(self, texts):
        from countermark.engines.word_reader import WordReader

        if new := {repr(text): text for text in texts if repr(text) not in self._answers}:
            self._keep(dict(zip(new, WordReader(self._model)([*new.values()]), strict=True)))
        return [self._answers[repr(text)] for text in texts]


class Samples(_Stored):
    """A model's sampled replies. A smaller budget takes the first that a larger one drew."""

    chat = False

    def __init__(self, study, model, label):
        super().__init__(study, model, label)
        self._used = Counter()

    @cached_property
    def _speaker(self):
        from countermark.engines.continuer import Continuer

        return Continuer(self._model, seed=0)

    def sample(self, counts, **settings):
        before = {prompt: self._used[prompt] for prompt in counts}
        self._used.update(counts)
        held = {prompt: self._answers.get(prompt, []) for prompt in counts}
        if lacking := +Counter({it: self._used[it] - len(held[it]) for it in counts}):
            new = self._speaker.sample(lacking, **settings)
            self._keep({prompt: held[prompt] + replies for prompt, replies in new.items()})
        return {it: self._answers[it][before[it] : self._used[it]] for it in counts}
