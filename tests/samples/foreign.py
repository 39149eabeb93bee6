"""Toy text for the marks of other tools. Each step takes the best of a few tokens."""

import random
from dataclasses import replace

import numpy as np
import toy

from countermark import Profile
from countermark.schemes import make_scheme
from samples import Samples

VOCABULARY = len(toy.LATIN) + 3
CANDIDATES, CONTEXT = 4, 4


def profile(name, numbers, **settings):
    """A key as `keygen --secret-file` makes it, for the toy tokenizer."""
    scheme = make_scheme(name, settings)
    if name == "sglang-gumbel" and isinstance(numbers, list):
        numbers = " ".join(map(hex, numbers))
    keys = scheme.keys_from(str(numbers).encode())
    scheme = scheme.for_model(lambda: {"vocab_size": VOCABULARY})
    return Profile(name, scheme, keys, "toy", toy.tokenizer())


def tokens(key, length):
    rng = np.random.default_rng(0)
    chosen = rng.integers(toy.PARAGRAPH + 1, VOCABULARY, CONTEXT).tolist()
    for candidates in rng.integers(toy.PARAGRAPH + 1, VOCABULARY, (length, CANDIDATES)).tolist():
        grams = (np.array([*chosen[-CONTEXT:], token]) for token in candidates)
        ratios = [key.scheme.test_whole(key.keys, gram).log_ratios[-1] for gram in grams]
        chosen.append(candidates[np.argmax(ratios)])
    return chosen


class Foreign(Samples):
    names = ("vllm-gumbel", "sglang-gumbel", "transformers-kgw")
    overwhelming_log10_p = -60
    _texts = {}  # noqa: RUF012

    def profile(self, name, secret=0):
        rng = random.Random(secret)
        numbers = [rng.getrandbits(63) for _ in range(9 if "synthid" in name else 1)]
        return replace(profile(name, numbers), name=f"{name}-{secret}")

    def marked(self, key, *, long=False, payload=None):
        if (key.name, long) not in self._texts:
            self._texts[key.name, long] = key.tokenizer.decode(tokens(key, 400 if long else 150))
        return self._texts[key.name, long]

    def golden_text(self, key, payload):
        return self.marked(key)


class SynthId(Foreign, Samples):
    names = ("transformers-synthid",)
    # However long the text, another list of nine numbers could share the strongest ones.
    overwhelming_log10_p = -20
    null_trials = 500
    # It rounds any p above 0.1 up to 1.
    share_below_one = 0.03


NAMES = Foreign.names + SynthId.names
