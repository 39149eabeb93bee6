"""Keys and marked texts for the contract and golden tests.

Toy text serves most schemes. A family that needs something else subclasses `Samples` in a module
of this package, and names its schemes.
"""

import importlib
import pkgutil

import numpy as np
import toy

from countermark import mark
from countermark.editing.marking import finish
from countermark.schemes import SCHEMES


def repetitive_text(length):
    """Unmarked toy text of few words, so that contexts and pairs recur as they do in real text."""
    words = np.random.default_rng(0).zipf(1.3, length) % len(toy.LATIN)
    return "".join(f" {toy.LATIN[word]}" for word in words)


class Samples:
    names = ()
    # The evidence that `marked(key, long=True)` must give.
    overwhelming_log10_p = -100
    # How many random keys test the p-values. A slow reader gets fewer.
    null_trials = 1500
    # The least share of those keys that must give p < 1, or the test would prove nothing.
    share_below_one = 0.3

    def profile(self, name, secret=0):
        return toy.profile(name, secret)

    def unmarked(self, name):
        return toy.text(None)

    def null_texts(self, name):
        """Texts that owe nothing to the trial keys. Only the longer is searched for spans."""
        return [repetitive_text(30), repetitive_text(300)]

    def marked(self, key, *, long=False, payload=None):
        """`long` asks for far more evidence than is needed."""
        options = {"length": 3000, "spread": 1} if long else {}
        if not key.tokenizer:
            return mark(key, toy.text(None, **options), payload=payload)
        return finish(key, toy.text(key, payload=payload, **options))

    def survives(self, name, way_of_saving):
        return True

    def golden_text(self, key, payload):
        """A text in which every layer, and the payload, can be read."""
        if not key.tokenizer:
            return self.marked(key, payload=payload)
        length = 900 if key.scheme.name == "mpac" else 250
        return finish(key, toy.text(key, length, payload=payload, spread=1))


for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")

NAMES = sorted({*SCHEMES, *toy.ENGINE_VARIANTS})


def of(name):
    return next((family for family in Samples.__subclasses__() if name in family.names), Samples)()
